"""What the stand-in chat service says. Consecutive replies differ, which tells turns apart."""

# Lengths with no common factor, so that the pairs keep changing.
_STATEMENTS = (
    "That's a good choice.", "Sure, coming right up.", "I've got that down.",
    "We can make that now.", "Okay, it's on the way.", "Your order is in.",
    "It will be ready soon.", "Great, I'll start on it.", "Thanks for the order.",
    "One moment while I ring it up.", "You picked a popular one.", "All right, that's noted.",
    "The barista is on it.", "Let me add that for you.", "Lovely, we have that today.",
    "Consider it done.", "Good, that won't take long.",
)  # fmt: skip
_QUESTIONS = (
    "Anything else?", "Is it to go?", "What's your name?", "Cash or card?", "Will that be all?",
    "Do you need a lid?", "Want a receipt?", "Any food with it?", "Are you staying in?",
    "Need a tray?", "Is that everything?", "Have you got a cup?", "Shall I add water?",
)  # fmt: skip
_STORY = (
    "Our beans are grown on a small farm high in the mountains of northern Peru.",
    "The family there has been picking every ripe cherry by hand for three generations.",
    "After the harvest the beans are washed in spring water and dried under the sun.",
    "They travel by mule to the valley and then by lorry to a harbour on the coast.",
    "We roast them each morning in an old iron drum at the back of the shop.",
    "The smell drifts along the whole street long before we open the doors.",
    "Most people notice a hint of cocoa and a little orange peel in the cup.",
    "Every winter a few of us fly over to visit the farm and help with the work.",
    "We always come home with muddy boots and a suitcase full of new samples.",
    "The best of those samples end up on the shelf beside the window in spring.",
)
_LETTERS = "BCDFGHJKLMNPQRSTVXZ"
SENTENCE_SECONDS = 3.5
"""The least that one sentence of the story lasts."""


def ordinary(turn: int) -> str:
    """Two short sentences. Neither comes back within thirteen turns."""
    return f"{_STATEMENTS[turn % len(_STATEMENTS)]} {_QUESTIONS[turn % len(_QUESTIONS)]}"


def brief(turn: int) -> str:
    return _QUESTIONS[turn % len(_QUESTIONS)]


def asking_a_number(turn: int) -> str:
    return ("How many?", "Which table?")[turn % 2]


def one_of_many(turn: int) -> str:
    """One short sentence that never comes back in a run, so that no cache can serve it."""
    code = "".join(_LETTERS[turn // len(_LETTERS) ** n % len(_LETTERS)] for n in range(4))
    return f"Order {code} is in, thank you."


def story(sentences: int) -> str:
    """A reply to talk over: it asks nothing, and pauses only between its sentences."""
    return " ".join(_STORY[:sentences])
