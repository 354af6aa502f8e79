"""English."""

from offhook.core.languages.table import ABBREVIATIONS, CONNECTIVES, TITLES, Language, words

_QUESTION_WORDS = words("what why how who where when which")

ENGLISH = Language(
    code="en",
    titles=TITLES
    | words(
        "mx messrs mt rev hon gen col maj capt lt sgt cpl pvt adm cmdr gov sen rep pres supt fr"
    ),
    connectives=CONNECTIVES | words("v viz approx incl excl esp a.k.a attn"),
    name_parts=words("inc ltd co corp bros jr sr esq dept univ assn assoc inst intl natl govt ft"),
    abbreviations=ABBREVIATIONS
    | words(
        """al ave blvd rd hwy apt ste jan feb apr jun jul aug sep sept oct nov dec mon tue tues thu
        thur thurs fri oz lb lbs gal mi yd sq cu hrs mins secs yr yrs mo misc est ext pp ch eq eqs
        figs vols nos ed eds ibid op cit avg amt qty acct appt asst orig temp deg calif fla n° nº"""
    ),
    numbered=words("no fig art vol sec min max ref chap para mar wed sat sun"),
    openers=_QUESTION_WORDS
    | words(
        """a an the this that these those there here i you he she it we they my your his her its our
        their one some any all each every both either neither many most much few several such no
        none nobody nothing nowhere everyone everybody everything someone somebody something anyone
        anybody anything another other others whose whatever whenever is are was were am be do does
        did have has had can cannot could shall should would will must might and but or so yet nor
        if unless because since although though while whereas as once until after before during
        then now later soon today tomorrow yesterday tonight next last first second third finally
        meanwhile however therefore thus hence moreover furthermore also besides instead otherwise
        still anyway indeed actually luckily unfortunately fortunately sometimes often usually
        always never not only just even maybe perhaps in on at by for from with without to of about
        over under among between despite according please let thanks thank sorry yes yeah ok okay
        oh wow well sure hello hi take try use go come see look call ask tell give get make keep
        bring turn check add put send pick choose remember note enjoy people things"""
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
    speech_verbs=words("said says asked asks replied shouted cried yelled whispered exclaimed"),
    elisions=words("em til till tis twas cause bout round n"),
    calendar=words(
        """january february march april may june july august september october november december
        jan feb mar apr jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday
        saturday sunday eastern central pacific"""
    ),
)
