"""Decode audio to 16 kHz waveforms, and detect and segment the speech in them."""

SAMPLE_RATE = 16_000
