// Audio worklet that converts its mono float input to 16-bit PCM and posts fixed-size frames.

const FRAME_SAMPLES = 2048;
const INT16_MAX = 32767;

class PcmProcessor extends AudioWorkletProcessor {
  #frame = new Int16Array(FRAME_SAMPLES);
  #writeIndex = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.#frame[this.#writeIndex++] = INT16_MAX * Math.max(-1, Math.min(1, sample));
      if (this.#writeIndex === FRAME_SAMPLES) {
        this.port.postMessage(this.#frame);
        this.#writeIndex = 0;
      }
    }
    return true;
  }
}

registerProcessor("pcm", PcmProcessor);
