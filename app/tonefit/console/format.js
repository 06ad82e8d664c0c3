// Formatting of numbers and API values for display.

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

/** Format `count` with `noun`, pluralized: "1 label", "1,200 labels". */
export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const formatPrediction = ({ emotion, confidence }) =>
  `${emotion}, ${formatPercent(confidence)}`;

/** Format `durationS` as m:ss, or as h:mm:ss from one hour. */
export function formatDuration(durationS) {
  const padTwoDigits = (value) => String(Math.floor(value)).padStart(2, "0");
  const minutes = Math.floor(durationS / 60);
  const hours = Math.floor(minutes / 60);
  const prefix = minutes < 60 ? minutes : `${hours}:${padTwoDigits(minutes % 60)}`;
  return `${prefix}:${padTwoDigits(durationS % 60)}`;
}

/** Return a sentence that states how many of the user's samples the model was trained on. */
export function describeModel({
  labeled_samples: labeledCount,
  unlabeled_samples: unlabeledCount,
}) {
  if (!labeledCount && !unlabeledCount) {
    return "From the general model. A few labels will fit it to this voice.";
  }
  const suffix = unlabeledCount ? ` and ${formatCount(unlabeledCount, "unlabelled sample")}` : "";
  return `From this user's model, with ${formatCount(labeledCount, "label")}${suffix}.`;
}
