"""English."""

from offhook.core.languages.en_reading import READING
from offhook.core.languages.table import Language, Talk, phrases, words

_QUESTION_WORDS = words("what why how who where when which")
_ANSWERS = phrases(
    """yeah, yes, yep, yup, yea, ya, yah, ok, okay, right, all right, alright, sure, of course,
    fine, perfect, sounds good, that's right, absolutely, exactly, good, great, true, yeh, yeap,
    yap, yip, kay, mkay, okey, okie, fair enough, very good, that's good, that's great, that's fine,
    that's true, for sure, definitely, correct, totally, indeed"""
)

_ASKING = "say|spell|enter|read|provide|confirm|repeat|state|choose|pick|answer|describe|press"
_APPRAISALS = frozenset(
    f"{subject}{degree}{word}"
    for subject in ("", "that's ", "that is ", "sounds ", "that sounds ", "it's ", "how ")
    for degree in ("", "very ", "so ", "really ", "pretty ")
    for word in words(
        """good great nice cool fine true interesting awesome excellent lovely perfect wonderful
        fantastic amazing brilliant super terrific neat fair helpful clear funny beautiful"""
    )
    if subject != "how " or (not degree and word in ("nice", "lovely", "interesting", "funny"))
)

_TALK = Talk(
    backchannels=_ANSWERS
    | _APPRAISALS
    | phrases(
        """k, i see, got it, gotcha, nice, cool, wow, interesting, makes sense, that makes sense,
        go on, i know, understood, oh, o, yay, awesome, excellent, lovely, very nice, i understand,
        i get it, got you, i got you, i got it, i hear you, i agree, agreed, noted, certainly,
        quite, really, thanks, thank you, good to know, no problem, no worries, all good, you're
        right, sure thing, righto, alrighty, okey dokey, keep going, carry on, i'm listening, oh
        dear, oh my, my goodness, gosh, whoa, ooh, aw, cough, coughs, coughing"""
    )
    # What recognisers make of "hmm" and "yep". Alone, none of these asks for anything.
    | phrases("and, an, am, him, them, then, yet"),
    answers=_ANSWERS,
    interrupting=phrases(
        """no, nope, nah, not, stop, wait, hold on, hang on, hold it, hold up, excuse me,
        pardon, what, why, who, when, where, how, hey, hello, actually, wrong, cancel, repeat,
        again, please, sorry, bye, goodbye"""
    ),
    primer="Mm-hmm. Wait. Yeah. No. Uh-huh. Stop. Okay. What? Right. Hold on. Yep. Hang on. Oh. "
    "Why? Hmm. I see. Yes. Got it. Sure",
    answer_primers={
        "yes_no": "Yes. No. Mm-hmm. Uh-uh. Yeah. Nope. Correct. Uh-huh. Right. Sure",
        "digits": "Five. Two. Nine. Zero. Four. Eight. One. Six. Three. Seven",
        "letters": "It's R, O, double S, I. B as in boy, N as in Nancy. Alpha, papa, lima, golf. "
        "Wong. W, O, N, G",
    },
    refusals=phrases("no, nope, nah"),
    noises=phrases("cough, coughs, coughing"),
    request=rf"\bplease (?:{_ASKING}|tell|give|let me know)\b|\bgo ahead(?: please)?$"
    rf"|^(?:(?:now|just|so|and|okay|next|first) )*(?:(?:let me |to )confirm|tell me|let me know"
    rf"|give me (?:your|the)|i(?:'ll)? need your|(?:{_ASKING}) (?:your|the|an?|me|it|that|yes|one"
    r"|which|what|out|\d+))\b",
    digits=phrases("zero, oh, one, two, three, four, five, six, seven, eight, nine"),
    greeting="Hello! How can I help?",
    idle_prompt="Are you still there?",
    goodbye="I can't hear you, so I'll hang up now. Goodbye.",
    apology="Sorry, something went wrong. Could you say that again?",
    filler="One moment.",
)

ENGLISH = Language(
    titles=Language.titles
    | words(
        "mx messrs mt rev hon gen col maj capt lt sgt cpl pvt adm cmdr gov sen rep pres supt fr"
    ),
    connectives=Language.connectives | words("v viz approx incl excl esp a.k.a attn"),
    name_parts=words("bros jr sr esq dept univ assn assoc inst intl natl govt ft"),
    abbreviations=Language.abbreviations
    | words(
        """inc ltd co corp al ave blvd rd hwy apt ste jan feb apr jun jul aug sep sept oct nov dec
        mon tue tues thu thur thurs fri oz lb lbs gal mi yd sq cu hrs mins secs yr yrs mo misc est
        ext pp ch eq eqs figs vols nos ed eds ibid op cit avg amt qty acct appt asst orig temp deg
        calif fla wk ea rte bldg pkwy n° nº"""
    ),
    numbered=words("no fig art vol sec min max ref chap para mar wed sat sun"),
    openers=_QUESTION_WORDS
    | words(
        """a an the this that these those there here i you he she it we they my your his her its our
        their one some any all each every both either neither many most much few several such no
        none nobody nothing nowhere everyone everybody everything someone somebody something anyone
        anybody anything another other others whose whatever whenever is are was were am be do does
        did have has had can cannot could shall should would will must might and but or so yet nor
        if unless because since although though while whereas as once until after before during then
        now later soon today tomorrow yesterday tonight next last first second third finally
        meanwhile however therefore thus hence moreover furthermore also besides instead otherwise
        still anyway indeed actually luckily unfortunately fortunately sometimes often usually
        always never not only just even maybe perhaps in on at by for from with without to of about
        over under among between despite according please let thanks thank sorry yes yeah ok okay oh
        wow well sure hello hi take try use go come see look call ask tell give get make keep bring
        turn check add put send pick choose remember note enjoy people things"""
    ),
    question_words=_QUESTION_WORDS,
    joiners=words(
        """and or but nor so because although though while whereas if unless until when where which
        who that than as after before since with without for from to in into on at by about around
        between through during of the a an is are was were"""
    ),
    articles=words("the a an my your our their"),
    labels=words(
        """plan option vitamin gate terminal platform section part appendix exhibit figure table
        type grade class group row seat building block room unit size letter step level zone phase
        model series hepatitis answer choice point column side version page number chapter war"""
    ),
    name_tails=words(
        """inc ltd chief chairman chair president vice director founder executive suite ste apt
        apartment unit"""
    ),
    speech_verbs=words("said says asked asks replied shouted cried yelled whispered exclaimed"),
    elisions=words("em til till tis twas cause bout round n"),
    calendar=frozenset(name.lower() for name in READING.months + READING.weekdays)
    | words("jan feb mar apr jun jul aug sep sept oct nov dec eastern central pacific"),
    reading=READING,
    talk=_TALK,
)
