// The Enrol view: prompts for labeled clips, in ascending order of label count per emotion.

import {
  createButton,
  createCard,
  createHint,
  createRow,
  h,
  setAudioSource,
  setChildren,
} from "../dom.js";
import { createDropZone } from "../drop-zone.js";
import { formatCount } from "../format.js";
import { createRecorder } from "../microphone.js";
import { RetryActions } from "../retry-actions.js";
import { StatusRegion } from "../status.js";

const SCENARIOS_BY_EMOTION = new Map([
  ["anger", "You have been on hold for an hour, and they cut you off."],
  ["boredom", "The meeting has entered its third hour."],
  ["disgust", "You open the fridge after a month away."],
  ["fear", "It is night, and someone is trying the door."],
  ["happiness", "You have just had the best news of the year."],
  ["neutral", "An ordinary day. Use your everyday voice."],
  ["sadness", "A close friend is moving away for good."],
]);
// The sentences are emotionally neutral and rotate, so the model cannot fit to their wording.
const SENTENCES = [
  "The parcel was supposed to come on Tuesday.",
  "I left the keys on the kitchen table.",
  "They moved the meeting to four o'clock.",
  "That is the third call we have had today.",
  "We are taking the early train tomorrow.",
  "She told me about it over lunch.",
  "The new one arrives at the end of the month.",
];

export function createEnrollView({ api, palette }) {
  const status = new StatusRegion();
  const retryActions = new RetryActions();
  const player = h("audio", { controls: true, "aria-label": "Your recording" });
  const promptPanel = h("div", { class: "flow", "aria-live": "polite" });
  const previewPanel = h("div", { class: "flow" });
  const progressPanel = h("div", { class: "flow" });
  const skippedEmotions = new Set();
  let promptedEmotion = null;

  async function showNextPrompt() {
    const model = await api.findResource("/model");
    if (skippedEmotions.size === palette.emotions.length) skippedEmotions.clear();
    const [nextEmotion] = palette.emotions
      .filter((emotion) => !skippedEmotions.has(emotion))
      .sort((a, b) => getLabelCount(model, a) - getLabelCount(model, b));
    if (nextEmotion !== promptedEmotion) clearPreview();
    promptedEmotion = nextEmotion;
    setChildren(
      promptPanel,
      h("p", { class: "emotion-heading" }, palette.createBadge(promptedEmotion)),
      createHint(
        SCENARIOS_BY_EMOTION.get(promptedEmotion) ?? "Think of a time when you felt it.",
        " Say this, or words of your own:",
      ),
      h("blockquote", {}, SENTENCES[(model?.labeled_samples ?? 0) % SENTENCES.length]),
    );
    renderProgress(model);
  }

  function renderProgress(model) {
    const absentEmotions = model?.absent_emotions ?? palette.emotions;
    const items = palette.emotions.map((emotion) => {
      const labelCount = getLabelCount(model, emotion);
      return h(
        "li",
        { "aria-current": emotion === promptedEmotion && "step" },
        palette.createBadge(emotion),
        h("span", {}, labelCount ? `✓ ${formatCount(labelCount, "label")}` : "absent"),
      );
    });
    const hintContent = absentEmotions.length
      ? `${formatCount(absentEmotions.length, "emotion")} to go. One clip of each is a good start.`
      : [
          "Every emotion has a label. More rounds sharpen the model, or ",
          h("a", { href: "#try" }, "try it now"),
          ".",
        ];
    setChildren(progressPanel, h("ul", { class: "emotion-list" }, items), createHint(hintContent));
  }

  function clearPreview() {
    player.pause();
    retryActions.clear();
    setChildren(previewPanel);
  }

  /** Return a callback that previews a clip, or discards it if `promptedEmotion` has changed. */
  async function createClipHandler() {
    if (!promptedEmotion) await showNextPrompt();
    clearPreview();
    const label = promptedEmotion;
    return (file) => {
      if (label === promptedEmotion) showPreview(file, label);
      else status.showMessage(`That take was for ${label}, and is not kept.`);
    };
  }

  function showPreview(file, label) {
    const saveClip = status.createQueuedHandler(async (channel) => {
      // On a double click, the first call has already saved the clip and removed the button.
      if (!saveButton.isConnected) return;
      status.showMessage("Saving…");
      const sendRequest = () => api.addSample(file, { label, channel });
      await retryActions.runWithRetry(sendRequest, channel, saveClip);
      clearPreview();
      await showNextPrompt();
      status.showMessage(`Learned ${label}.`);
      microphone.button.focus();
    });
    const saveButton = createButton(`Keep as ${label}`, () => saveClip(), { class: "primary" });
    setAudioSource(player, file);
    setChildren(previewPanel, player, createRow(saveButton, createHint("Or record again.")));
    saveButton.focus();
  }

  const skipEmotion = status.createQueuedHandler(async () => {
    skippedEmotions.add(promptedEmotion);
    status.clear();
    await showNextPrompt();
    microphone.stop();
  });

  const handleFiles = status.createQueuedHandler(async ([file]) => {
    const handleClip = await createClipHandler();
    handleClip(file);
  });

  const microphone = createRecorder(status, createClipHandler);
  return {
    content: h(
      "div",
      { class: "columns" },
      createCard(
        "Teach it your voice",
        promptPanel,
        microphone.element,
        previewPanel,
        status.element,
        retryActions.element,
        createDropZone("Or drop a clip of it", status, handleFiles),
      ),
      createCard(
        "Progress",
        progressPanel,
        createRow(createButton("Skip this emotion", skipEmotion)),
      ),
    ),
    onShow: status.createQueuedHandler(showNextPrompt),
    onHide: () => microphone.stop(),
  };
}

/** Return the number of samples labeled `emotion`. `model` is null for a user without samples. */
function getLabelCount(model, emotion) {
  return model?.emotions[emotion].own ?? 0;
}
