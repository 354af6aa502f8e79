"""How English reads numbers, signs and abbreviations, by region."""

from dataclasses import replace

from num2words import num2words

from offhook.core.languages.en_cues import CUES, PLACES
from offhook.core.languages.table import Reading, in_order, nouns, pairs, words


def _british(number: int, lang: str = "en", to: str = "cardinal") -> str:
    return str(num2words(number, lang=lang, to=to)).replace(",", "")


def _spell(number: int, to: str = "cardinal") -> str:
    """As Americans say it, with no "and" after "hundred"."""
    return _british(number, to=to).replace(" and ", " ").replace("oh-", "oh ")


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


def _label(number: int) -> str:
    """In pairs, as "four twelve" and "sixteen hundred" are."""
    high, low = divmod(number, 100)
    if not high or number % 1000 == 0:
        return _spell(number)
    return f"{_spell(high)} {'oh ' * (0 < low < 10)}{_spell(low) if low else 'hundred'}"


READING = Reading(
    months=in_order("""January February March April May June July August September October
        November December"""),
    weekdays=in_order("Monday Tuesday Wednesday Thursday Friday Saturday Sunday"),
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
    label=_label,
    regnal=lambda number, _: f"the {_ordinal(number)}",
    words=pairs(
        """point: point; comma: point; to: to; per: per; and: and; with: and;
        minus: minus; plus: plus; about: about; number: number; version: version;
        and a half: and a half; out of: out of; of: of; over: over; times: times; the: the;
        half: half a; capital: capital;
        extension: extension; ending in: ending in; *: star; #: pound; <: less than; >: more than"""
    ),
    signs=pairs(
        """*: times; ×: times; x: by; ÷: divided by; /: divided by; +: plus; −: minus; -: minus;
        =: equals; ==: equals; <: is less than; >: is greater than; ≤: is at most; <=: is at most;
        ≥: is at least; >=: is at least; ≠: is not; !=: is not; ≈: is about; ±: plus or minus;
        ^: to the power of; **: to the power of; →: to"""
    ),
    symbols=pairs(
        """.: dot; @: at; _: underscore; -: dash; +: plus; /: slash; :: colon; ?: question mark;
        =: equals; &: and; #: hash; %: percent; ~: tilde; *: star; !: exclamation mark;
        $: dollar sign; ': apostrophe"""
    ),
    shorthand=pairs(
        """e.g.: for example; i.e.: that is; etc.: et cetera; vs.: versus; vs: versus;
        approx.: approximately; w/o: without; w/: with; and/or: and or; 24/7: twenty-four seven;
        50/50: fifty-fifty; Mr.: Mister; Mrs.: Missus; Ms.: Miz; Prof.: Professor; Mt.: Mount;
        Jr.: Junior; Sr.: Senior; ext.: extension; Ext.: extension; Dept.: Department;
        dept.: department; acct.: account; Acct.: Account; appt.: appointment;
        Appt.: Appointment; Attn.: Attention; Attn: Attention; qty: quantity; Qty: Quantity;
        incl.: including; excl.: excluding; N/A: not applicable; n/a: not applicable;
        c/o: care of; A/C: A C; M-F: Monday to Friday; M–F: Monday to Friday;
        401k: four oh one K; 401K: four oh one K; 401(k): four oh one K; 403(b): four oh three B;
        20/20: twenty-twenty; Ft.: Fort; 1080p: ten eighty P; 720p: seven twenty P;
        24/7/365: twenty-four seven, all year; WWI: World War One; WWII: World War Two;
        OB/GYN: O B G Y N; OB-GYN: O B G Y N; Acct: Account; acct: account; Appt: Appointment;
        appt: appointment; ea.: each; +/-: plus or minus; Tel.: Telephone; Ref.: Reference;
        ref.: reference; pcm: per calendar month; p/m: per month; p/w: per week;
        per mo: per month; per yr: per year; per hr: per hour; p.a.: per year; w/c: week commencing;
        1/2-price: half-price; 1/2 price: half price; 1/2 off: half off"""
    ),
    initialisms=words(
        """AA AARP ACH ADA APR APY ATL BA BOS COD DOB ECG EIN EKG EMI ENT EOB ER ETA ETD EV EWR FAQ
        IAD ICU IMEI IOU IRA IV LAX MOT OBGYN ORD OTC OTP PA PO RMA TSA UAE UPI UPS USPS UTI"""
    ),
    zones=pairs(
        """ET: Eastern; EST: Eastern; EDT: Eastern; CT: Central; CST: Central; CDT: Central;
        MT: Mountain; MST: Mountain; MDT: Mountain; PT: Pacific; PST: Pacific; PDT: Pacific;
        IST: I S T; AEST: A E S T; AEDT: A E D T"""
    ),
    scales=nouns(
        """k K thousand=thousand, m M MM mn million=million, B bn billion=billion,
        T trillion=trillion, lakh=lakh, crore=crore"""
    ),
    currencies=nouns(
        """$ US$ USD=dollar/s, € EUR=euro/s, £ GBP=pound/s, ¥ JPY=yen, ₹ INR Rs Rs.=rupee/s,
        MX$ MXN=peso/s, C$ CA$ CAD=Canadian dollar/s, A$ AU$ AUD=Australian dollar/s,
        NZ$ NZD=New Zealand dollar/s, S$ SGD=Singapore dollar/s, HK$ HKD=Hong Kong dollar/s,
        CHF=Swiss franc/s, R$ BRL=real/reais, ZAR=rand, CNY RMB=yuan, ₩ KRW=won, AED=dirham/s,
        ₦ NGN=naira"""
    ),
    cents=nouns("dollar euro=cent/s, pound=penny/pence, peso real=centavo/s, rupee=paisa/paise"),
    units=nouns(
        """%=percent, ¢=cent/s, °=degree/s, °C ℃=degree Celsius/degrees Celsius,
        °F ℉=degree Fahrenheit/degrees Fahrenheit, km=kilometer/s, m=meter/s, cm=centimeter/s,
        mm=millimeter/s, mi=mile/s, ft=foot/feet, yd=yard/s, m² m2 sqm sq_m=square meter/s,
        km²=square kilometer/s, ft² sqft sq_ft sq._ft=square foot/square feet, kg=kilogram/s,
        g=gram/s, mg=milligram/s, mcg µg μg=microgram/s, lb lbs=pound/s, oz=ounce/s, L l=liter/s,
        ml mL=milliliter/s, gal=gallon/s, tsp=teaspoon/s, tbsp=tablespoon/s, kcal=kilocalorie/s,
        mph=mile per hour/miles per hour, kph=kilometer per hour/kilometers per hour,
        h hr hrs hour=hour/s, min mins minute=minute/s, s sec secs=second/s, ms=millisecond/s,
        day=day/s, wk week=week/s, mo month=month/s, yr yrs year=year/s, KB kB=kilobyte/s,
        MB=megabyte/s, GB=gigabyte/s, TB=terabyte/s, Hz=hertz, kHz=kilohertz, MHz=megahertz,
        GHz=gigahertz, Mbps=megabit per second/megabits per second,
        Gbps=gigabit per second/gigabits per second, W=watt/s, kW=kilowatt/s,
        kWh=kilowatt hour/s, V=volt/s, mAh=milliamp hour/s, dB=decibel/s, in "=inch/es,
        p=penny/pence, ng=nanogram/s, pg=picogram/s, bd BR=bedroom/s, ba=bathroom/s,
        bps=basis point/s, qtr=quarter/s, doz=dozen,
        dL dl=deciliter/s, mmol=millimole/s, IU=international unit/s, cc=C C, qt=quart/s,
        mmHg mm_Hg=millimeter of mercury/millimeters of mercury, psi PSI=P S I, hp=horsepower,
        bpm BPM=beat per minute/beats per minute, mpg MPG=mile per gallon/miles per gallon,
        rpm RPM=R P M, pt pts=point/s, pc pcs=piece/s, MP=megapixel/s, cal=calorie/s,
        Wh=watt hour/s, kgs=kilogram/s, wks=week/s, mos mth=month/s,
        µm μm=micrometer/s, nm=nanometer/s, µs μs=microsecond/s, ns=nanosecond/s,
        µL μL µl μl=microliter/s, cl cL=centiliter/s, µmol μmol=micromole/s, nmol=nanomole/s,
        mEq=milliequivalent/s, ppm=part per million/parts per million, ‰=per mille,
        mm²=square millimeter/s, cm²=square centimeter/s, in²=square inch/es, mi²=square mile/s,
        cm³=cubic centimeter/s, m³ m3=cubic meter/s, ft³ cu_ft cu._ft=cubic foot/cubic feet,
        s²=second squared/seconds squared, µA μA=microamp/s, mA=milliamp/s, Ah=amp hour/s,
        mV=millivolt/s, kV=kilovolt/s, mW=milliwatt/s, MW=megawatt/s, GW=gigawatt/s,
        MWh=megawatt hour/s, GWh=gigawatt hour/s, Ω \u2126=ohm/s, kΩ k\u2126=kilohm/s,
        µF μF=microfarad/s, kJ=kilojoule/s, Nm=newton meter/s, kN=kilonewton/s, BTU=B T U,
        hPa=hectopascal/s, kPa=kilopascal/s, MPa=megapascal/s, mbar=millibar/s, Mb=megabit/s,
        Gb=gigabit/s, kbps Kbps=kilobit per second/kilobits per second, PB=petabyte/s,
        KiB=kibibyte/s, MiB=mebibyte/s, GiB=gibibyte/s, TiB=tebibyte/s, px=pixel/s,
        fps=frame per second/frames per second, dpi=dot per inch/dots per inch,
        fl_oz fl._oz=fluid ounce/s, ha=hectare/s"""
    ),
    cues=CUES,
    places=PLACES,
)


def _indian(number: int) -> str:
    """In lakhs and crores, as far as num2words counts them."""
    return _british(number, "en_IN" if number < 10**10 else "en")


_BRITISH = replace(
    READING,
    day_first=True,
    date=lambda day, month: f"the {_ordinal(day)} of {month}",
    cardinal=_british,
    words={**READING.words, "#": "hash"},
)
_INDIAN = replace(_BRITISH, cardinal=_indian)
_MONTH_FIRST = words("US CA PH PR GU AS VI UM MP MH")


def reading_in(region: str) -> Reading:
    return READING if region in _MONTH_FIRST else _INDIAN if region == "IN" else _BRITISH
