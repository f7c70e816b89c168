"""Log-mel features of speech for Whisper.

The speech is Debian's asterisk-core-sounds-en-wav: 25 minutes of telephone prompts by one speaker,
Allison Smith (CC BY-SA 3.0). It was recorded at 8 kHz, so the bands above 4 kHz are empty.
"""

import wave
from pathlib import Path

import numpy as np
from speed.programs import BenchError

PROMPTS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
RECORDED_RATE, RATE, SECONDS = 8000, 16000, 30
HELD_OUT_EVERY = 3


def read_prompt(path: Path) -> bytes:
    with wave.open(str(path)) as file:
        return bytes(file.readframes(file.getnframes()))


def write_features(held_out: bool, out: Path) -> None:
    from transformers import WhisperFeatureExtractor

    paths = sorted(path for path in PROMPTS.rglob("*.wav") if path.parent.name != "silence")
    if not paths:
        raise BenchError(f"{PROMPTS} has no speech; run `scripts/install-packages speech`")
    mine = [path for i, path in enumerate(paths) if (i % HELD_OUT_EVERY == 0) == held_out]
    sound = np.frombuffer(b"".join(map(read_prompt, mine)), "<i2") / 2**15
    length = RECORDED_RATE * SECONDS
    windows = sound[: len(sound) // length * length].reshape(-1, length)
    # Padding the spectrum with zeros resamples without adding any band.
    resampled = np.fft.irfft(np.fft.rfft(windows), RATE * SECONDS) * RATE / RECORDED_RATE
    features = WhisperFeatureExtractor()(list(resampled), sampling_rate=RATE, return_tensors="np")
    np.savez(out, input_features=features["input_features"])
