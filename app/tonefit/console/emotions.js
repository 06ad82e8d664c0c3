import { h } from "./dom.js";
import { formatPercent } from "./format.js";

const DEFAULT_STYLES = {
  anger: { color: "#d9412f", symbol: "▲" },
  happiness: { color: "#b97f00", symbol: "★" },
  neutral: { color: "#7a8699", symbol: "●" },
  sadness: { color: "#3178e0", symbol: "▼" },
};
const FALLBACK_STYLES = [
  { color: "#9460e8", symbol: "◆" },
  { color: "#14967d", symbol: "■" },
  { color: "#d6499a", symbol: "✚" },
  { color: "#6f8f1c", symbol: "◗" },
  { color: "#b06a3b", symbol: "✖" },
  { color: "#1592b0", symbol: "◢" },
];
// A narrower section of a stacked bar cannot fit its symbol.
const MIN_SYMBOL_FRACTION = 0.08;

/** Assigns every emotion a color and a symbol, so that no chart relies on color alone. */
export class EmotionPalette {
  #styles = new Map(Object.entries(DEFAULT_STYLES));

  constructor(emotions) {
    this.emotions = emotions;
    const customEmotions = emotions.filter((emotion) => !this.#styles.has(emotion));
    for (const [index, emotion] of customEmotions.entries()) {
      this.#styles.set(emotion, getFallbackStyle(index));
    }
  }

  getColor(emotion) {
    return this.#styles.get(emotion).color;
  }

  getSymbol(emotion) {
    return this.#styles.get(emotion).symbol;
  }

  /** Create an inline element with the symbol and name of `emotion`. */
  createBadge(emotion) {
    const symbol = h(
      "span",
      { class: "emotion-symbol", "aria-hidden": "true", "--fill-color": this.getColor(emotion) },
      this.getSymbol(emotion),
    );
    return h("span", { class: "emotion-badge" }, symbol, emotion);
  }

  /** Create one bar per emotion. `fractions` maps emotions to values in [0, 1], by default 0. */
  createBarChart(label, fractions = Object.fromEntries(this.emotions.map((name) => [name, 0]))) {
    const maxFraction = Math.max(...Object.values(fractions));
    const createBar = (emotion) => {
      const fraction = fractions[emotion];
      const fill = h("span", { "--fraction": fraction, "--fill-color": this.getColor(emotion) });
      return h(
        "li",
        { class: maxFraction && fraction === maxFraction ? "is-max" : null },
        this.createBadge(emotion),
        h("span", { class: "track" }, fill),
        h("span", { class: "numeric" }, formatPercent(fraction)),
      );
    };
    return h("ul", { class: "bar-chart", "aria-label": label }, this.emotions.map(createBar));
  }

  /** Create a single bar with one section per emotion, sized by `fractions`. */
  createStackedBar(fractions) {
    const sections = this.emotions.map((emotion) =>
      h(
        "span",
        { "--fraction": fractions[emotion], "--fill-color": this.getColor(emotion) },
        fractions[emotion] > MIN_SYMBOL_FRACTION && this.getSymbol(emotion),
      ),
    );
    return h("span", { class: "stacked-bar", "aria-hidden": "true" }, sections);
  }
}

/** Return `FALLBACK_STYLES[index]`. Past its end, colors repeat and the symbols are A, B, C... */
function getFallbackStyle(index) {
  const styleCount = FALLBACK_STYLES.length;
  if (index < styleCount) return FALLBACK_STYLES[index];
  return {
    color: FALLBACK_STYLES[index % styleCount].color,
    symbol: String.fromCodePoint("A".codePointAt(0) + index - styleCount),
  };
}
