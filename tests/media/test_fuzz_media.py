"""Audio and text that are nearly right give a result, or our own error."""

import io
import itertools

import numpy as np
import pytest

from offhook.core.audio import STT_RATE
from offhook.core.languages import language
from offhook.media import streams, uploads
from offhook.media.codecs import CODECS, Encoder
from offhook.media.rtp import Packet, RtpReceiver
from offhook.media.streams import Layout
from offhook.testing.clock import VirtualClock
from offhook.tts.renderer import Renderer
from offhook.tts.text.script import Script
from offhook.tts.text.splitter import Splitter
from tests.support.audio_files import encoded, tone
from tests.support.fuzzing import Outcomes, mangled, rounds, slices

FORMATS = ["wav", "flac", "mp3", "aac", "opus"]
TEXTS = [
    "Dr. Lee paid $2,500.75 (or €1.2M/yr, -3–4 km/h, 1 1/2 cups, ½ tsp) on May 5th, 2024.",
    "Call +1 (555) 010-0199 at 5:30 p.m.–6 pm on 03/04/25 or 2024-12-31; v1.2.3, No. 7, ~40%.",
    "The 1990s, 1914-18, 4.5/5, 3 x 4 = 12, 21st, 12 March 1999, a@b.co, www.a.com/b, 70°F, 5¢.",
    "El 1.º de mayo de 2024 a las 13:05 h costó 1.234,56 € y 21 kg; ¿el 3/4? ¡Sí, 2.ª, 1,5 M€!",
    "# A\n\n1. **b** _c_ `d`\n- [e](http://f.g/h) ![i](j)\n\n| k | l |\n|--|--|\n```m\nn\n```\n",
    "<think>a</think><b>b &amp; c&#233;&#x41;</b><br/> > d ~~e~~ \\(x^2\\) 😀 雨だ。次、は！",
]


def check_audio(samples):
    assert samples.dtype == np.float32 and samples.ndim == 1 and np.isfinite(samples).all()


async def play(chunks):
    """As a reply takes a speech service's bytes."""

    async def body():
        for chunk in chunks:
            yield chunk

    renderer = Renderer(48_000)
    async for samples, rate in streams.decode(streams.Peekable(body()), lambda: Layout(24_000)):
        check_audio(renderer.feed(samples, rate, 0))


@pytest.mark.parametrize("format", FORMATS)
async def test_a_speech_services_audio(format):
    outcomes, valid = Outcomes(), encoded(format)
    for chance in rounds(300 if format == "wav" else 50):
        with outcomes.of(data := mangled(chance, valid * chance.choice([1, 1, 2]))):
            await play(slices(chance, data))
    outcomes.check_both()


@pytest.mark.parametrize("format", FORMATS)
def test_an_uploaded_file(format):
    outcomes, valid = Outcomes(), encoded(format)
    for chance in rounds(100):
        with outcomes.of(data := mangled(chance, valid * chance.choice([1, 1, 2]))):
            uploads.survey(io.BytesIO(data), 10)
            for block in uploads.decode(io.BytesIO(data), 10):
                check_audio(block)
    outcomes.check_both()


@pytest.mark.parametrize("codec", CODECS)
def test_rtp_packets_with_any_numbers_and_payloads(codec):
    encoder, outcomes, heard = Encoder(codec), Outcomes(), []
    payloads = list(map(encoder.encode, tone(encoder.sample_rate).reshape(10, -1)))
    for chance in rounds(20):
        inbound, sequence, stamp = RtpReceiver(clock := VirtualClock(), heard.append), 65_520, 0
        for payload in payloads * 4:
            sequence += chance.choice([1, 1, 1, 0, -1, 2, 7, 99, -99, 100, 32_768])
            stamp += chance.choice([960, 160, 0, -960, 20_000, 2**31])
            packet = Packet(
                chance.choice([codec] * 9 + list(CODECS)),
                sequence % 2**16,
                stamp % 2**32,
                mangled(chance, payload)[:1400] if chance.random() < 0.5 else payload,
            )
            with outcomes.of(packet):
                inbound.receive(packet)
                clock.advance(chance.choice([0, 0.02, 0.3]))
        check_audio(audio := np.concatenate(heard))
        assert 0 < len(audio) < 40 * 2 * STT_RATE
        heard.clear()
    assert not outcomes.errors


@pytest.mark.parametrize("tag", ["en", "es"])
def test_an_agents_text(tag):
    outcomes = Outcomes()
    for chance in rounds(400):
        text = mangled(chance, chance.choice(TEXTS).encode())[:400].decode(errors="ignore")
        digits = chance.choice(["0123456789", "0019", "09٣３²"])
        if chance.random() < 0.6:  # the same shapes with other numbers
            text = "".join(chance.choice(digits) if c.isdigit() else c for c in text)
        text = text.replace("😀", chance.choice(["😀", "\ud83d", "\0"]))
        script, splitter = Script(language(tag), {"lee": "Li", "ß": "ss"}), Splitter("clause")
        with outcomes.of(text):
            pieces = list(slices(chance, text))
            lines = [*itertools.chain(*map(script.feed, pieces)), *script.stall(), *script.flush()]
            assert all(line.spoken.encode().strip() and line.end <= len(text) for line in lines)
            units = [*itertools.chain(*map(splitter.feed, pieces)), *splitter.flush()]
            assert "".join("".join(units).split()) == "".join(text.split())
    assert not outcomes.errors
