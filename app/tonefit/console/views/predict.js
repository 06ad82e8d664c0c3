// The Try view: predicts a clip's emotion, and stores the clip once the user labels it.

import { createButton, createCard, createHint, h, setAudioSource, setChildren } from "../dom.js";
import { createDropZone } from "../drop-zone.js";
import { describeModel, formatCount, formatPercent, formatPrediction } from "../format.js";
import { createRecorder } from "../microphone.js";
import { RetryActions } from "../retry-actions.js";
import { StatusRegion } from "../status.js";

export function createPredictView({ api, palette }) {
  const status = new StatusRegion();
  const retryActions = new RetryActions();
  const player = h("audio", { controls: true, "aria-label": "The clip" });
  const resultPanel = h("div", { class: "flow" });

  function showEmptyState() {
    setChildren(
      resultPanel,
      createHint("Nothing yet. Record a sentence, or drop a clip."),
      palette.createBarChart("Probabilities"),
    );
  }

  const predictClip = status.createQueuedHandler(async (file, channel) => {
    showEmptyState();
    status.showMessage("Listening…");
    const prediction = await retryActions.runWithRetry(
      () => api.fetchJson("POST", "/predict", { body: file, query: { channel } }),
      channel,
      (retryChannel) => predictClip(file, retryChannel),
    );
    setAudioSource(player, file);
    setChildren(
      resultPanel,
      h(
        "p",
        { class: "emotion-heading" },
        palette.createBadge(prediction.emotion),
        " ",
        h("small", {}, formatPercent(prediction.confidence)),
      ),
      palette.createBarChart("Probabilities", prediction.probabilities),
      createHint(describeModel(prediction.model)),
      player,
      createLabelPicker(file, channel, prediction.emotion),
    );
    resultPanel.scrollIntoView({ block: "nearest" });
    const fileNameSuffix = file.name && [" in ", h("bdi", {}, file.name)];
    status.showMessage(`Heard ${formatPrediction(prediction)}`, fileNameSuffix, ".");
  });

  /** Create one button per emotion. The first click stores `file`, and later clicks relabel it. */
  function createLabelPicker(file, channel, predictedEmotion) {
    let sample = null;
    const saveLabel = status.createQueuedHandler(async (label, clickedButton) => {
      // `setLabel` returns null if the sample has been deleted, which uploads it again.
      sample &&= await api.setLabel(sample, label);
      sample ??= await api.addSample(file, { label, channel });
      for (const button of buttons) button.ariaPressed = button === clickedButton;
      const user = await api.fetchJson("GET", "");
      status.showMessage(
        `Learned as ${label}. The model now has ${formatCount(user.labeled_samples, "label")}.`,
      );
    });
    const otherEmotions = palette.emotions.filter((emotion) => emotion !== predictedEmotion);
    const buttons = [predictedEmotion, ...otherEmotions].map((emotion) =>
      createButton(
        [emotion === predictedEmotion && "Yes, ", palette.createBadge(emotion)],
        ({ currentTarget }) => saveLabel(emotion, currentTarget),
        { "aria-pressed": "false" },
      ),
    );
    return h(
      "fieldset",
      {},
      h("legend", {}, "What was it? Answering stores it, and teaches the model."),
      h("div", { class: "button-grid" }, buttons),
    );
  }

  const microphone = createRecorder(status, () => predictClip);
  const dropZone = createDropZone(
    "Drop a clip of up to a minute, or choose one",
    status,
    ([file]) => predictClip(file),
  );
  showEmptyState();
  return {
    content: h(
      "div",
      { class: "columns" },
      createCard(
        "Say something",
        createHint("One sentence is enough, in any mood."),
        microphone.element,
        dropZone,
        status.element,
        retryActions.element,
      ),
      createCard("What Tonefit heard", resultPanel),
    ),
    onHide: () => microphone.stop(),
  };
}
