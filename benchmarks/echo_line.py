"""A synthetic line that echoes, and a call over it with the ear's own voice activity."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.media.codecs import Decoder, Encoder
from offhook.media.echo import EchoGuard
from offhook.media.resampler import resample
from offhook.media.vad import VoiceActivity

RATE = STT_RATE
SIZE = round(FRAME_SECONDS * RATE)


@dataclass(frozen=True)
class Line:
    """Times are in seconds, levels in decibels."""

    codec: str = "opus"
    delay: float = 0.15
    gain: float | None = -20.0
    """None for a line with no echo."""
    band: tuple[float, float] = (200, 6000)
    clip: float = 1.0
    """The share of the peak at which the loudspeaker saturates."""
    reverb: float = 0.2
    direct: float = 6.0
    """The direct sound over the reverberation."""
    noise: float = -65.0
    drift: float = 0.0
    jump: tuple[float, float] = (0.0, 0.0)
    """When the delay changes, and by how much."""
    stalls: float = 0.0
    """How many times a second incoming frames are held up, for 40 to 300 ms."""
    mute: tuple[float, float] = (0.0, 0.0)
    """Between these times no frame is sent."""
    seed: int = 0

    @classmethod
    def random(cls, seed: int) -> "Line":
        rng = np.random.default_rng(seed)
        any_of, mute = rng.uniform, rng.uniform(2, 6)
        return cls(
            codec="opus" if rng.random() < 0.6 else "pcmu",
            delay=any_of(0.04, 0.6),
            gain=any_of(-30, -6),
            band=(any_of(100, 500), any_of(3400, 7000)),
            clip=any_of(0.3, 1),
            reverb=any_of(0.05, 0.4),
            direct=any_of(0, 15),
            noise=any_of(-75, -50),
            drift=any_of(-1e-4, 1e-4),
            jump=(any_of(1, 6), any_of(-0.06, 0.06) * rng.integers(2)),
            stalls=rng.choice((0, 0.5)),
            mute=(mute, mute + any_of(0.6, 1.5) * (rng.random() < 0.25)),
            seed=seed,
        )

    def carry(self, agent: Samples, caller: Samples) -> Samples:
        """What comes in, given what each side says. Both are at `RATE` and equally long."""
        white = np.random.default_rng(self.seed).standard_normal(len(caller))
        noise = _convolve(white, 0.8 ** np.arange(40) * 0.6) * 10 ** (self.noise / 20)
        echo = 0 if self.gain is None else self._room(self._coded(agent)) * 10 ** (self.gain / 20)
        return self._coded((caller + echo + noise).clip(-1, 1).astype(np.float32))

    def _room(self, sound: Samples) -> Samples:
        seconds = np.arange(RATE // 2) / RATE
        room = np.random.default_rng(self.seed + 1).standard_normal(len(seconds))
        room *= 10 ** (-3 * seconds / self.reverb) * (seconds > 0.002)
        room *= 10 ** (-self.direct / 20) / np.linalg.norm(room)
        room[0] = 1
        s = 1j * np.fft.rfftfreq(len(room), 1 / RATE)
        low, high = s / self.band[0], s / self.band[1]
        speaker = low**2 / (low**2 + 1.4 * low + 1) / (high**2 + 1.4 * high + 1)
        room = np.fft.irfft(np.fft.rfft(room) * speaker)
        room /= np.sqrt(np.mean(np.abs(np.fft.rfft(room)[150:1500]) ** 2))  # 300 to 3,000 Hz
        now = np.arange(len(sound))
        delay = np.maximum(self.delay + self.jump[1] * (now > self.jump[0] * RATE), 0.04)
        late = np.interp(now * (1 + self.drift) - delay * RATE, now, sound, left=0)
        return _convolve(late.clip(-0.7 * self.clip, 0.7 * self.clip), room)

    def _coded(self, sound: Samples) -> Samples:
        encoder, decoder = Encoder(self.codec), Decoder(self.codec, RATE)
        frames = _frames(
            resample(np.pad(sound, (0, 2 * SIZE)), RATE, encoder.sample_rate), encoder.sample_rate
        )
        decoded = [decoder.decode(bytes(encoder.encode(frame))) for frame in frames]
        return np.concatenate(decoded)[: len(sound)]


@dataclass
class Heard:
    frames: list[Samples] = field(default_factory=list)
    onsets: list[float] = field(default_factory=list)
    """When voice activity came on, in the time of the caller's microphone."""
    changed: int = 0
    """Frames that the guard touched."""
    cpu: float = 0.0


def listen(
    line: Line,
    agent: Samples,
    incoming: Samples,
    guarded: bool = True,
    paused: Callable[[Samples], Samples] | None = None,
) -> Heard:
    """Play `agent`. Given `paused`, stop at the first onset, and ask it what comes in then."""
    rate = Encoder(line.codec).sample_rate
    guard, activity, heard = EchoGuard(rate), VoiceActivity(), Heard()
    rng = np.random.default_rng(line.seed)
    taken, stalled, voiced = 0, 0, False
    for tick, out in enumerate(_frames(resample(agent, RATE, rate), rate)):
        start = time.thread_time()
        guard.played(out if out.any() and not (paused and heard.onsets) else None)
        heard.cpu += time.thread_time() - start
        if rng.random() < line.stalls * FRAME_SECONDS:
            stalled = tick + int(rng.integers(2, 16))
        while taken < tick >= stalled:
            frame, taken = incoming[taken * SIZE :][:SIZE], taken + 1
            if line.mute[0] < taken * FRAME_SECONDS < line.mute[1]:
                continue
            start = time.thread_time()
            clean = guard.clean(frame) if guarded else frame
            heard.cpu += time.thread_time() - start
            heard.frames.append(clean)
            heard.changed += not np.array_equal(clean, frame)
            before, voiced = voiced, activity.feed(clean) >= (0.35 if voiced else 0.5)
            if voiced and not before:
                heard.onsets.append(taken * FRAME_SECONDS)
                if paused and len(heard.onsets) == 1:
                    incoming = paused(agent * (np.arange(len(agent)) < (tick + 1) * SIZE))
    return heard


def placed(sound: Samples, at: float, seconds: float) -> Samples:
    """A track of `seconds` on which the sound starts `at` a time."""
    size = round(seconds / FRAME_SECONDS) * SIZE
    return np.pad(sound, (round(at * RATE), size))[:size]


def _frames(sound: Samples, rate: int) -> Samples:
    size = round(rate * FRAME_SECONDS)
    return sound[: len(sound) // size * size].reshape(-1, size)


def _convolve(sound: np.ndarray, response: np.ndarray) -> Samples:
    size = 1 << (len(sound) + len(response)).bit_length()
    spectrum = np.fft.rfft(sound, size) * np.fft.rfft(response, size)
    return np.fft.irfft(spectrum)[: len(sound)].astype(np.float32)
