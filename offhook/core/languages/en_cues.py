"""The English words that tell what a number is, and the abbreviations of English addresses."""

from offhook.core.languages.table import Cues, Places, pairs, words

CUES = Cues(
    links=words(
        """is was are be will would should s it as reads now still no num new your my the us me them
        back at on in with and or to leaves"""
    ),
    codes=words(
        """code codes pin zip zipcode postcode eircode extension ext passcode password confirmation
        reference ref ending ends number numbers id otp cvv cvc ssn iban swift bic bsb ifsc vin sku
        isbn imei serial tracking routing locator pnr plate registration digits mrn rma npi"""
    ),
    coded=words(
        """order orders account acct card policy claim case ticket invoice booking reservation
        flight flights member membership prescription rx transaction shipment package parcel check
        cheque item model part error license licence passport group request incident quote receipt
        loan visa mastercard amex call dial text phone fax mobile cell box train port boeing
        delta united southwest jetblue"""
    ),
    offers=words("promo promotional coupon discount voucher offer off checkout save"),
    labels=words(
        """room rooms rm suite ste apartment apt unit flat seat seats gate row terminal platform bay
        stand exit aisle building bldg route highway hwy interstate bus locker desk ward form"""
    ),
    amounts=words(
        """balance total price cost costs fee rent salary income amount limit about around
        approximately roughly nearly almost over under than only have has had pay paid owe owes
        earned sold worth population mileage of equals"""
    ),
    dates=words(
        """on until till since before after due ships arrives expires dated through thru starting
        departs departing returns returning arriving begins reopens
        effective date dob born tomorrow today mon tue tues wed thu thur thurs fri sat sun"""
    ),
    towards=words("to from for by between do would does"),
    events=words(
        """date dates appointment appointments delivery deliver delivered arrive arrives arriving
        arrival ship ships shipped due deadline schedule scheduled reschedule rescheduled booked
        booking reservation available availability opening openings closed birthday moved valid
        pickup ready expected flight stay visit payment renews starts ends expires
        last next earliest latest soonest
        slot slots checkup exam test interview meeting session class installation"""
    ),
    years=words(
        """in since until till by from before after during year circa early late mid spring summer
        fall autumn winter between of"""
    ),
    cards=words("card visa mastercard amex exp expiry"),
    scores=words(
        "rated rate rating ratings score scored scores stars star pain marks correct reviews"
    ),
    portions=words(
        """of cup cups inch inches teaspoon tablespoon tsp tbsp tablet tablets pill dose mile pound
        hour tank full off price size take add cut reduce reduced lower drop dropped fill
        increase increased divide multiply equal equals fraction"""
    ),
    keys=words("press pressing dial hit tap enter key by then"),
    series=words(
        """chapter chapters part parts volume vol book act scene section article title appendix
        annex schedule phase stage type class level grade tier category war bowl episode mark
        series step page question division factor"""
    ),
    rulers=words(
        """king queen pope emperor empress tsar czar prince pharaoh mr henry edward george charles
        james william richard john paul elizabeth mary louis philip philippe felipe francis benedict
        leo pius gregory clement innocent urban alexander nicholas peter ivan catherine frederick
        wilhelm napoleon ramses ramesses carl gustaf harald margrethe constantine robert david
        thomas michael joseph"""
    ),
    halved=words("cup teaspoon tablespoon tablet pill dose mile pound tank"),
    articles=words("a an the your our this that"),
    no_nouns=words(
        """is are was were will would can has have had you we i that which and or but in on at to
        for from of by as with per a each back now today should goes covers includes"""
    ),
    after_codes=words("error area zip code prefix"),
    after_pronoun=words(
        """am have had will would can could shall should may might must do did don didn won think
        know need want see saw found find sent said mentioned gave hope understand just also really
        already recommend suggest like love mean meant read got get believe apologize appreciate
        checked told booked use used ordered picked chose"""
    ),
    after_numeral=words(
        """is of and or diabetes diabetic cancer trial trials study allergy hypertension error
        trauma device support drug"""
    ),
    after_drip=words(
        """drip drips fluid fluids line lines bag bags therapy antibiotics infusion infusions
        sedation contrast medication medications access iron hydration catheter site"""
    ),
)

PLACES = Places(
    streets=pairs(
        """St: Street; Dr: Drive; Ave: Avenue; Av: Avenue; Blvd: Boulevard; Rd: Road; Ln: Lane;
        Ct: Court; Pl: Place; Sq: Square; Ter: Terrace; Terr: Terrace; Cir: Circle; Pkwy: Parkway;
        Hwy: Highway; Fwy: Freeway; Expy: Expressway; Trl: Trail; Cres: Crescent; Plz: Plaza"""
    ),
    before_names={"St": "Saint", "Dr": "Doctor"},
    saints=words(
        """louis paul petersburg john johns james george mary marys lucie helens augustine charles
        joseph jude luke thomas patrick vincent francis andrews albans kilda cloud clair
        denis laurent"""
    ),
    directions=pairs(
        """N: North; S: South; E: East; W: West; NE: Northeast; NW: Northwest; SE: Southeast;
        SW: Southwest"""
    ),
    parts=pairs(
        """Apt: Apartment; apt: apartment; Ste: Suite; Rm: Room; Bldg: Building; Fl: Floor;
        Hwy: Highway; Rte: Route"""
    ),
    states=pairs(
        """AL: Alabama; AK: Alaska; AZ: Arizona; AR: Arkansas; CA: California; CO: Colorado;
        CT: Connecticut; DE: Delaware; DC: D C; FL: Florida; GA: Georgia; HI: Hawaii; ID: Idaho;
        IL: Illinois; IN: Indiana; IA: Iowa; KS: Kansas; KY: Kentucky; LA: Louisiana; ME: Maine;
        MD: Maryland; MA: Massachusetts; MI: Michigan; MN: Minnesota; MS: Mississippi; MO: Missouri;
        MT: Montana; NE: Nebraska; NV: Nevada; NH: New Hampshire; NJ: New Jersey; NM: New Mexico;
        NY: New York; NC: North Carolina; ND: North Dakota; OH: Ohio; OK: Oklahoma; OR: Oregon;
        PA: Pennsylvania; PR: Puerto Rico; RI: Rhode Island; SC: South Carolina; SD: South Dakota;
        TN: Tennessee; TX: Texas; UT: Utah; VT: Vermont; VA: Virginia; WA: Washington;
        WV: West Virginia; WI: Wisconsin; WY: Wyoming; AB: Alberta; BC: British Columbia;
        MB: Manitoba; NB: New Brunswick; NL: Newfoundland and Labrador; NS: Nova Scotia;
        ON: Ontario; PE: Prince Edward Island; QC: Quebec; SK: Saskatchewan; NSW: New South Wales;
        VIC: Victoria; QLD: Queensland; TAS: Tasmania"""
    ),
)
