import { h } from "./dom.js";

// The duration that one value of `levels` covers in the timeline's `progress` events.
const LEVEL_INTERVAL_S = 0.05;
const BAR_WIDTH_PX = 2;
const BAR_STRIDE_PX = 3;
const SYMBOL_ROW_HEIGHT_PX = 22;
const SYMBOL_WIDTH_PX = 14;
const NON_SPEECH_COLOR = "#8886";

/** Plots a recording's levels, marking every segment with its emotion's color and symbol. */
export class Waveform {
  levels = [];
  segments = [];
  durationS = 0;
  #palette;
  #canvas = h("canvas", {
    role: "img",
    "aria-label": "The waveform, by emotion. The table below has the same.",
  });
  #playhead = h("span", { class: "playhead" });
  #animationFrameId = 0;

  /** `onSeek` receives the clicked position in seconds. */
  constructor(palette, onSeek) {
    this.#palette = palette;
    this.#canvas.onclick = ({ offsetX }) =>
      onSeek((offsetX / this.#canvas.clientWidth) * this.durationS);
    this.element = h("div", { class: "waveform" }, this.#canvas, this.#playhead);
    new ResizeObserver(() => this.scheduleRedraw()).observe(this.#canvas);
  }

  setPlayhead(timeS) {
    this.#playhead.style.setProperty("--fraction", Math.min(1, timeS / this.durationS));
  }

  scheduleRedraw() {
    cancelAnimationFrame(this.#animationFrameId);
    this.#animationFrameId = requestAnimationFrame(() => this.durationS && this.#drawCanvas());
  }

  #drawCanvas() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    this.#canvas.width = width * devicePixelRatio;
    this.#canvas.height = height * devicePixelRatio;
    const context = this.#canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const timeToX = (timeS) => (timeS / this.durationS) * width;

    const bars = Array.from({ length: Math.floor(width / BAR_STRIDE_PX) }, () => ({
      level: 0,
      secondsByEmotion: new Map(),
    }));
    const secondsPerBar = this.durationS / bars.length;
    const getBarIndex = (timeS) => Math.floor(timeS / secondsPerBar);
    const getBars = (startS, endS) => bars.slice(getBarIndex(startS), getBarIndex(endS) + 1);
    for (const [index, level] of this.levels.entries()) {
      for (const bar of getBars(index * LEVEL_INTERVAL_S, (index + 1) * LEVEL_INTERVAL_S)) {
        bar.level = Math.max(bar.level, level);
      }
    }
    for (const { start_s: startS, end_s: endS, emotion } of this.segments) {
      for (const { secondsByEmotion } of getBars(startS, endS)) {
        secondsByEmotion.set(emotion, (secondsByEmotion.get(emotion) ?? 0) + endS - startS);
      }
    }

    const maxLevel = Math.max(1e-9, ...bars.map((bar) => bar.level));
    const plotHeight = height - SYMBOL_ROW_HEIGHT_PX;
    for (const [index, { level, secondsByEmotion }] of bars.entries()) {
      // A bar can span several segments. Use the emotion with the greatest total duration.
      const [emotion] = [...secondsByEmotion].sort((a, b) => b[1] - a[1])[0] ?? [];
      const barHeight = Math.max(1, plotHeight * Math.sqrt(level / maxLevel));
      const barTop = SYMBOL_ROW_HEIGHT_PX + (plotHeight - barHeight) / 2;
      context.fillStyle = emotion ? this.#palette.getColor(emotion) : NON_SPEECH_COLOR;
      context.fillRect(timeToX(index * secondsPerBar), barTop, BAR_WIDTH_PX, barHeight);
    }

    Object.assign(context, { font: "14px system-ui", textAlign: "center", textBaseline: "top" });
    let minSymbolX = 0;
    for (const { start_s: startS, end_s: endS, emotion } of this.segments) {
      const centerX = timeToX((startS + endS) / 2);
      if (centerX < minSymbolX) continue; // It would overlap the previous symbol.
      context.fillStyle = this.#palette.getColor(emotion);
      context.fillText(this.#palette.getSymbol(emotion), centerX, 2);
      minSymbolX = centerX + SYMBOL_WIDTH_PX;
    }
  }
}
