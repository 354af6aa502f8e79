"""A torch model of your own as the voice. Run it: python examples/own_voice.py"""

import torch

import offhook


class Hummer(torch.nn.Module):
    """Stands in for your model: it hums a note for each word."""

    def forward(self, word):
        time = torch.arange(1200 * len(word)) / 24_000
        return 0.3 * torch.sin(2 * torch.pi * (180 + 20 * len(word)) * time)


model = Hummer()


@torch.inference_mode()
def generate(text, options):
    audio = torch.zeros(0)
    for word in text.split():
        audio = torch.cat([audio, model(word)])
        yield audio  # all the audio so far; offhook plays what is new


async def parrot(call, said):
    yield f"You said: {said}"


if __name__ == "__main__":
    offhook.serve(parrot, synthesizer=offhook.CumulativeVoice(generate, rate=24_000))
