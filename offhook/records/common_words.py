"""Words that any call may hold, in English and Spanish. Alone, none of them tells a secret.

A word that is missing here only makes a record hide more than it had to.
"""

_WORDS = """
    a about above account actually add address after afternoon again ago ahead all almost alone
    along already alright also always am amount an and another answer any anyone anything are aren
    around as ask asked at available away back bad be because been before begin being below best
    better birth both but by bye call called caller calling came can cancel cannot card certainly
    change changed check checked checking choose code come complete completed confirm confirmed
    continue correct could couldn course credit customer date day debit detail details did didn
    different digit digits do does doesn doing don done down each either else email end ended ending
    ends enter entered error even evening ever every everything exactly excellent expiry failed
    false few find fine finished first followed following for found from full further get gets
    getting give given go goes going good goodbye got great had has hash have haven having he hear
    heard hello help her here hey hi him his hmm hold how i id if in incorrect information instead
    into invalid is isn it its just keep key keyed keypad keys kind know last later left let like ll
    look looks lot made maiden make many may maybe me mean might mine mm moment more morning most
    mother much must my name need needs never new next no none nope nor not note noted nothing now
    null number numbers of off oh ok okay old on once only or order other our out over paid pardon
    passcode password pause paused pay payment per perfect phone pin please pound press pressed
    problem provide put question quite re read ready really received record recorded recording
    repeat request result resume resumed right said same save saved say saying says second secret
    security see send sent set shall she should since so some someone something soon sorry speak
    spell spelled spelt start status still stop stored success successful successfully such sure
    surname take tell than thank thanks that the their them then there these they thing think this
    those though thought through time to today told too true try trying type uh um under understand
    understood until up update updated us use used using valid ve verification verified verify very
    wait waiting want wanted was wasn way we welcome well went were what when where whether which
    while who whose why will with without won word work would wouldn wrong yeah yep yes yet you your
    yours
    al algo aqui bien bueno buenos clave codigo como con contrasena cual de del dias diga digame el
    ella en es esa ese eso esta este esto estoy favor gracias ha hay hola la las le lo los mas me mi
    momento muy nombre numero o para pero por puede que quiero se si son soy su tarjeta te tengo tu
    un una usted vale ya yo
"""
COMMON = frozenset(_WORDS.split())

_REPLIES = """
    again alright bye certainly confirm confirmed continue correct credit debit done excellent fine
    finished good goodbye great hello help hey hi hmm incorrect mm next no nope now oh ok okay
    pardon perfect please ready really repeat right sorry stop sure thanks uh um understood wait
    well what why wrong yeah yep yes
    bien bueno como gracias hola momento que si vale ya
"""
REPLIES = frozenset(_REPLIES.split())
"""Those that make a whole turn without giving anything away."""
