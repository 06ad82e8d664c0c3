import { createButton, createRow, h, setChildren } from "./dom.js";
import { formatDuration } from "./format.js";

// 5 s below the server's limit of 60 s, because browsers delay timers in background tabs.
const MAX_CLIP_DURATION_S = 55;
const METER_FLOOR_DB = -60;
const METER_INTERVAL_MS = 50;
const MESSAGES_BY_ERROR_NAME = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this page, in the browser's address bar.",
  NotFoundError: "No microphone was found. Plug one in.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

/** A button that starts and stops microphone capture, with a level meter and the elapsed time. */
export class MicrophoneControl {
  #labels;
  #onCapture;
  #stopCapture = null;
  #startAbortController = null;
  #levelMeter = h("span", { class: "track level-meter", "aria-hidden": "true" }, h("span"));
  #elapsedTime = h("span", { class: "numeric", "aria-hidden": "true" });

  /**
   * `labels` is the button's text, as `{ start, stop }`. `onCapture(stream, sourceNode)` runs when
   * capture starts, and resolves to a cleanup function that runs when it stops.
   */
  constructor(labels, status, onCapture) {
    this.#labels = labels;
    this.#onCapture = onCapture;
    const toggleCapture = () =>
      this.#stopCapture ? this.stop() : this.#start().catch((error) => status.showError(error));
    this.button = createButton(labels.start, toggleCapture, { class: "primary microphone" });
    this.element = createRow(this.button, this.#levelMeter, this.#elapsedTime);
  }

  stop() {
    this.#startAbortController?.abort();
    this.#stopCapture?.();
  }

  async #start() {
    if (this.#startAbortController) return;
    this.#startAbortController = new AbortController();
    const { signal } = this.#startAbortController;
    const cleanups = [];
    const runCleanups = () => {
      for (const cleanup of cleanups.splice(0).reverse()) cleanup();
    };
    try {
      const stream = await openMicrophoneStream();
      cleanups.push(() => {
        for (const track of stream.getTracks()) track.stop();
      });
      signal.throwIfAborted(); // `stop` may have been called during the permission prompt.
      const audioContext = new AudioContext();
      cleanups.push(() => audioContext.close());
      const sourceNode = audioContext.createMediaStreamSource(stream);
      cleanups.push(await this.#onCapture(stream, sourceNode));
      signal.throwIfAborted();
      cleanups.push(this.#showRecordingState(sourceNode));
      this.#stopCapture = runCleanups;
      stream.getTracks()[0].onended = runCleanups;
    } catch (error) {
      runCleanups();
      throw error;
    } finally {
      this.#startAbortController = null;
    }
  }

  /** Start the level meter and the timer. Return a function that restores the idle state. */
  #showRecordingState(sourceNode) {
    const analyzer = sourceNode.connect(new AnalyserNode(sourceNode.context));
    const samples = new Float32Array(analyzer.fftSize);
    const startTimeMs = performance.now();
    const intervalId = setInterval(() => {
      analyzer.getFloatTimeDomainData(samples);
      const rmsDb = 20 * Math.log10(Math.hypot(...samples) / Math.sqrt(samples.length));
      this.#levelMeter.style.setProperty("--fraction", Math.max(0, 1 - rmsDb / METER_FLOOR_DB));
      setChildren(this.#elapsedTime, formatDuration((performance.now() - startTimeMs) / 1000));
    }, METER_INTERVAL_MS);
    setChildren(this.button, this.#labels.stop).classList.add("is-recording");
    return () => {
      clearInterval(intervalId);
      this.#stopCapture = null;
      this.#levelMeter.style.removeProperty("--fraction");
      setChildren(this.#elapsedTime);
      setChildren(this.button, this.#labels.start).classList.remove("is-recording");
    };
  }
}

/**
 * Create a `MicrophoneControl` that records clips. `onStart` runs before every recording, and
 * returns (or resolves to) the callback that receives the recorded Blob.
 */
export function createRecorder(status, onStart) {
  const labels = { start: "Record", stop: "Stop" };
  const microphone = new MicrophoneControl(labels, status, async (stream) => {
    const onClip = await onStart();
    const mediaRecorder = new MediaRecorder(stream);
    mediaRecorder.ondataavailable = ({ data }) => onClip(data);
    mediaRecorder.start();
    status.clear();
    const timeoutId = setTimeout(() => microphone.stop(), 1000 * MAX_CLIP_DURATION_S);
    return () => {
      clearTimeout(timeoutId);
      mediaRecorder.stop();
    };
  });
  return microphone;
}

async function openMicrophoneStream() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers allow the microphone only on HTTPS or localhost.");
  }
  // Voice processing would remove the loudness and breathiness cues that the model uses.
  const audio = {
    channelCount: 1,
    autoGainControl: false,
    echoCancellation: false,
    noiseSuppression: false,
  };
  return navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(MESSAGES_BY_ERROR_NAME[error.name] ?? error.message);
  });
}
