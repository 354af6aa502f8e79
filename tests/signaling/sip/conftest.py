from tests.support.sip import sip as sip
