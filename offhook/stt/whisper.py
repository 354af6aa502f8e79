"""Embedded Whisper on CTranslate2."""

import ctranslate2
import numpy as np
from tokenizers import Tokenizer

from offhook.core.audio import HEARING_RATE, Samples
from offhook.core.recogniser import RecogniserOptions
from offhook.core.workers import Workers
from offhook.stt.convert import model_folder
from offhook.stt.mel import log_mel
from offhook.stt.transcriber import Transcription


class Whisper:
    """A `Transcriber`. The constructor blocks: it downloads, converts, loads and warms."""

    def __init__(self, model: str, workers: Workers, device: str = "auto") -> None:
        folder = model_folder(model)
        self._workers = workers
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self._model = ctranslate2.models.Whisper(
            str(folder),
            compute_type="int8",
            inter_threads=workers.count,
            intra_threads=workers.width,
        )
        self._hear(np.zeros(HEARING_RATE, np.float32), "en")

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        language = options.language or "en"
        return await self._workers.run(lambda: self._hear(audio, language), 0.1 if live else None)

    def _hear(self, audio: Samples, language: str) -> Transcription:
        seconds = len(audio) / HEARING_RATE
        mel = log_mel(audio, self._model.n_mels, min(30, max(15, int(seconds) + 4)) * 100)
        prompt = ["<|startoftranscript|>", f"<|{language}|>", "<|transcribe|>", "<|notimestamps|>"]
        (result,) = self._model.generate(
            ctranslate2.StorageView.from_array(mel),
            [prompt],
            beam_size=1,
            max_length=min(448, 2 * int(12 + 8 * seconds)),
            return_no_speech_prob=True,
        )
        text = self._tokenizer.decode(result.sequences_ids[0]).strip()
        return Transcription(text if result.no_speech_prob < 0.6 else "", language)
