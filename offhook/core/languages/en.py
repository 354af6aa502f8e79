"""English."""

from num2words import num2words

from offhook.core.languages.table import (
    ABBREVIATIONS,
    CONNECTIVES,
    TITLES,
    Language,
    Reading,
    Talk,
    in_order,
    nouns,
    pairs,
    phrases,
    words,
)


def _spell(number: int, to: str = "cardinal") -> str:
    return (
        str(num2words(number, to=to)).replace(",", "").replace(" and ", " ").replace("oh-", "oh ")
    )


def _ordinal(number: int) -> str:
    return _spell(number, "ordinal")


def _clock(hour: int, minute: int, half: str) -> str:
    if minute:
        time = f"{_spell(hour or 12)} {'oh ' * (minute < 10)}{_spell(minute)}"
    elif half:
        time = _spell(hour or 12)
    else:
        time = _spell(hour) + (" hundred" if hour > 12 else " o'clock") if hour else "midnight"
    return f"{time} {half.upper()}M" if half else time


def _fraction(top: int, bottom: int) -> str:
    part = {2: "half", 4: "quarter"}.get(bottom) or _ordinal(bottom)
    return f"{_spell(top)} {part}{'s' * (top > 1)}"


_READING = Reading(
    months=in_order("""January February March April May June July August September October
        November December"""),
    day_first=False,
    decimal_comma=False,
    date=lambda day, month: f"{month} {_ordinal(day)}",
    dated="{}, {}".format,
    clock=_clock,
    count="{} {}".format,
    fraction=_fraction,
    ordinal_suffixes=dict.fromkeys(("st", "nd", "rd", "th"), _ordinal),
    year=lambda year: _spell(year, "year"),
    cardinal=_spell,
    words=pairs(
        """point: point; comma: point; dot: dot; at: at; to: to; per: per; and: and; with: and;
        minus: minus; plus: plus; about: about; number: number; version: version;
        and a half: and a half; out of: out of"""
    ),
    signs=pairs(
        """*: times; ×: times; x: by; ÷: divided by; /: divided by; +: plus; −: minus; -: minus;
        =: equals; ==: equals; <: is less than; >: is greater than; ≤: is at most; <=: is at most;
        ≥: is at least; >=: is at least; ≠: is not; !=: is not; ≈: is about; ±: plus or minus;
        ^: to the power of; **: to the power of; →: to"""
    ),
    shorthand=pairs(
        """e.g.: for example; i.e.: that is; etc.: et cetera; vs.: versus; vs: versus;
        approx.: approximately; w/o: without; w/: with; and/or: and or; 24/7: twenty-four seven;
        50/50: fifty-fifty; Mr.: Mister; Mrs.: Missus; Ms.: Miz; Prof.: Professor; Mt.: Mount;
        Jr.: Junior; Ave.: Avenue; Blvd.: Boulevard; Rd.: Road; Apt.: Apartment; ext.: extension;
        Dept.: Department; Mon-Fri: Monday to Friday; Mon–Fri: Monday to Friday"""
    ),
    scales=nouns(
        "k K thousand=thousand, m M MM million=million, B bn billion=billion, T trillion=trillion"
    ),
    currencies=nouns(
        "$ US$ USD=dollar/s, € EUR=euro/s, £ GBP=pound/s, ¥ JPY=yen, ₹ INR=rupee/s, MXN=peso/s, "
        "C$ CAD=Canadian dollar/s, A$ AUD=Australian dollar/s, CHF=Swiss franc/s, R$ BRL=real/reais"
    ),
    cents=nouns("dollar euro=cent/s, pound=penny/pence, peso real=centavo/s, rupee=paisa/paise"),
    units=nouns(
        """%=percent, ¢=cent/s, °=degree/s, °C ℃=degree Celsius/degrees Celsius,
        °F ℉=degree Fahrenheit/degrees Fahrenheit, km=kilometer/s, m=meter/s, cm=centimeter/s,
        mm=millimeter/s, mi=mile/s, ft=foot/feet, yd=yard/s, m²=square meter/s,
        km²=square kilometer/s, ft² sqft=square foot/square feet, kg=kilogram/s, g=gram/s,
        mg=milligram/s, mcg µg=microgram/s, lb lbs=pound/s, oz=ounce/s, L l=liter/s,
        ml mL=milliliter/s, gal=gallon/s, tsp=teaspoon/s, tbsp=tablespoon/s, kcal=kilocalorie/s,
        mph=mile per hour/miles per hour, kph=kilometer per hour/kilometers per hour,
        h hr hrs hour=hour/s, min mins minute=minute/s, s sec secs=second/s, ms=millisecond/s,
        day=day/s, wk week=week/s, mo month=month/s, yr yrs year=year/s, KB kB=kilobyte/s,
        MB=megabyte/s, GB=gigabyte/s, TB=terabyte/s, Hz=hertz, kHz=kilohertz, MHz=megahertz,
        GHz=gigahertz, Mbps=megabit per second/megabits per second,
        Gbps=gigabit per second/gigabits per second, W=watt/s, kW=kilowatt/s,
        kWh=kilowatt hour/s, V=volt/s, mAh=milliamp hour/s, dB=decibel/s"""
    ),
    before_dates=words("on until till since before after due ships arrives expires dated"),
    before_years=words(
        """in since until till by from before after during year circa early late mid spring summer
        fall autumn winter between of"""
    ),
    before_codes=words(
        "code pin zip extension ext call dial passcode confirmation reference ending"
    ),
)

_QUESTION_WORDS = words("what why how who where when which")

_TALK = Talk(
    backchannels=phrases(
        """yeah, yes, yep, yup, yea, ya, yah, ok, okay, k, right, all right, alright, sure, i see,
        got it, gotcha, good, great, nice, cool, wow, true, exactly, of course, fine, perfect,
        interesting, makes sense, that makes sense, sounds good, go on, i know, that's right,
        absolutely, totally, indeed, understood, oh, o, yeh, yeap, yap, yip, yay, kay, mkay,
        okey, okie, fair enough, awesome, excellent, lovely, very good, very nice, that's good,
        that's great, that's fine, that's true, i understand, i get it, got you, for sure,
        definitely, correct, cough, coughs, coughing"""
    )
    # What recognisers make of "hmm" and "yep". Alone, none of these asks for anything.
    | phrases("and, an, am, him, them, then, yet"),
    answers=phrases(
        """yeah, yes, yep, yup, yea, ya, yah, ok, okay, right, all right, alright, sure, of course,
        fine, perfect, sounds good, that's right, absolutely, exactly, good, great, true, yeh,
        yeap, yap, yip, kay, mkay, okey, okie, fair enough, very good, that's good, that's great,
        that's fine, that's true, for sure, definitely, correct, totally, indeed"""
    ),
    interrupting=phrases(
        """no, nope, nah, not, stop, wait, hold on, hang on, hold it, hold up, excuse me,
        pardon, what, why, who, when, where, how, hey, hello, actually, wrong, cancel, repeat,
        again, please, sorry, bye, goodbye"""
    ),
    primer="Mm-hmm. Wait. Yeah. No. Uh-huh. Stop. Okay. What? Right. Hold on. Yep. Hang on. Oh. "
    "Why? Hmm. I see. Yes. Got it. Sure",
    unfinished=phrases(
        """and, or, but, because, a, an, the, my, your, our, their, if, than, plus, i, i'm, i'd,
        i'll, i've, i want, i need, i'd like, i would like, can i get, can i have, could i get,
        could i have, may i have, give me, get me, make me, it's, let me see, let me think,
        a lot of, lots of, a bit of, a little bit of, and some, with some, and then, and also"""
    ),
    weak=phrases("with, without, to, of, for, from, at, in, about, into, by, as, is, are, was"),
    whole=phrases(
        """yes it is, yeah it is, it sure is, there it is, here it is, yes it was, yes they are,
        yes we are, there you are, me in, us in, check in, log in, sign in, dine in, eat in"""
    ),
    numbered=phrases("room, flight, gate, suite, apartment, table, route, extension, page, about"),
    digits=phrases("zero, oh, one, two, three, four, five, six, seven, eight, nine"),
    idle_prompt="Are you still there?",
    goodbye="I can't hear you, so I'll hang up now. Goodbye.",
    apology="Sorry, something went wrong. Could you say that again?",
    filler="One moment.",
)

ENGLISH = Language(
    code="en",
    titles=TITLES
    | words(
        "mx messrs mt rev hon gen col maj capt lt sgt cpl pvt adm cmdr gov sen rep pres supt fr"
    ),
    connectives=CONNECTIVES | words("v viz approx incl excl esp a.k.a attn"),
    name_parts=words("bros jr sr esq dept univ assn assoc inst intl natl govt ft"),
    abbreviations=ABBREVIATIONS
    | words(
        """inc ltd co corp al ave blvd rd hwy apt ste jan feb apr jun jul aug sep sept oct nov dec
        mon tue tues thu thur thurs fri oz lb lbs gal mi yd sq cu hrs mins secs yr yrs mo misc est
        ext pp ch eq eqs figs vols nos ed eds ibid op cit avg amt qty acct appt asst orig temp deg
        calif fla n° nº"""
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
    name_tails=words("inc ltd chief chairman chair president vice director founder executive"),
    speech_verbs=words("said says asked asks replied shouted cried yelled whispered exclaimed"),
    elisions=words("em til till tis twas cause bout round n"),
    calendar=words(
        """january february march april may june july august september october november december jan
        feb mar apr jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday
        saturday sunday eastern central pacific"""
    ),
    reading=_READING,
    talk=_TALK,
)
