// The Label view: plays unlabeled samples in order of informativeness, and uploads new ones.

import { isMultipleChannelsError } from "../api.js";
import {
  createButton,
  createCard,
  createHint,
  createRow,
  h,
  moveFocusToView,
  setAudioSource,
  setChildren,
} from "../dom.js";
import { createDropZone } from "../drop-zone.js";
import { formatCount } from "../format.js";
import { StatusRegion } from "../status.js";

const MAX_PAGE_SIZE = 1000;
const DOUBLE_CLICK_INTERVAL_MS = 500;
// These statuses reject a single file. Any other error aborts the remaining uploads.
const FILE_ERROR_STATUSES = [413, 415, 422];

export function createLabelView({ api, palette }) {
  const status = new StatusRegion();
  const uploadStatus = new StatusRegion();
  const player = h("audio", { controls: true, "aria-label": "The sample" });
  const sampleInfo = createHint();
  const uploadErrorList = h("ul", { class: "upload-errors" });
  const skippedIds = new Set();
  const undoStack = [];
  const actionsByKey = new Map();
  let currentSample = null;

  async function showNextSample({ autoplay }) {
    const query = {
      labeled: false,
      order: "informative",
      limit: Math.min(skippedIds.size + 1, MAX_PAGE_SIZE),
    };
    const page = await api.findResource("/samples", query);
    if (page?.items.every(({ id }) => skippedIds.has(id))) skippedIds.clear();
    const nextSample = page?.items.find(({ id }) => !skippedIds.has(id));
    await showSample(nextSample, { autoplay });
  }

  /** Show `sample`, or the empty state if it is undefined. */
  async function showSample(sample, { autoplay }) {
    const sampleControls = [labelPanel, playButton, skipButton];
    if (sample) {
      const response = await api.sendRequest("GET", `/samples/${sample.id}/audio`);
      setAudioSource(player, await response.blob());
      await refreshSampleInfo(sample);
      if (autoplay && sampleInfo.checkVisibility()) startPlayback();
    } else {
      player.pause();
      for (const control of sampleControls) moveFocusToView(control);
      setChildren(sampleInfo, "Nothing to label. Samples that arrive without a label wait here.");
    }
    currentSample = sample;
    for (const control of sampleControls) control.hidden = !sample;
  }

  async function refreshSampleInfo({ created_at: createdAt }) {
    const user = await api.fetchJson("GET", "");
    const countText = formatCount(user.samples - user.labeled_samples, "sample");
    const dateText = new Date(createdAt).toLocaleString([], {
      dateStyle: "medium",
      timeStyle: "short",
    });
    setChildren(sampleInfo, `${countText} without a label. This one is from ${dateText}.`);
  }

  /**
   * Create a handler that runs `action`, advances to the next sample, and shows the message that
   * `action` returned. To avoid labeling a sample that was never played, it ignores a double click,
   * and a click that is still queued when `currentSample` changes.
   */
  function createSampleHandler(action) {
    const enqueueAction = status.createQueuedHandler(async (clickedSample) => {
      if (!currentSample || currentSample !== clickedSample) return;
      const message = await action();
      await showNextSample({ autoplay: true });
      status.showMessage(message);
    });
    let lastClickTimeMs = -Infinity;
    return () => {
      if (performance.now() - lastClickTimeMs < DOUBLE_CLICK_INTERVAL_MS) return;
      lastClickTimeMs = performance.now();
      enqueueAction(currentSample);
    };
  }

  const createLabelHandler = (emotion) =>
    createSampleHandler(async () => {
      const storedSample = await api.findResource(`/samples/${currentSample.id}`);
      if (storedSample?.label)
        return `Someone has just labelled that one as ${storedSample.label}.`;
      if (!(await api.setLabel(currentSample, emotion))) return "That one has just been erased.";
      undoStack.push(currentSample);
      return `Labelled as ${emotion}.`;
    });

  const skipSample = createSampleHandler(() => {
    skippedIds.add(currentSample.id);
    return "Skipped.";
  });

  const undoLabel = status.createQueuedHandler(async () => {
    if (!undoStack.length) return status.showMessage("Nothing to undo.");
    const sample = await api.setLabel(undoStack.at(-1), null);
    undoStack.pop();
    if (sample) await showSample(sample, { autoplay: true });
    status.showMessage(sample ? "The last label is undone." : "That sample has been erased.");
  });

  // The browser's autoplay policy may reject `play` until the first user gesture.
  const startPlayback = () => player.play().catch(() => {});
  const togglePlayback = () => currentSample && (player.paused ? startPlayback() : player.pause());

  // Keep `currentSample` after an upload, because it may be playing.
  const refreshView = status.createQueuedHandler(() =>
    currentSample ? refreshSampleInfo(currentSample) : showNextSample({ autoplay: false }),
  );

  const uploadFiles = uploadStatus.createQueuedHandler(async (files) => {
    setChildren(uploadErrorList);
    for (const [index, file] of files.entries()) {
      uploadStatus.showMessage(`Adding ${index + 1} of ${files.length}…`);
      await api.addSample(file, { retrain: false }).catch((error) => {
        if (!FILE_ERROR_STATUSES.includes(error.status)) throw error;
        const message = isMultipleChannelsError(error)
          ? "It has two speakers. Drop it in Try, and choose a channel."
          : error.message;
        uploadErrorList.append(h("li", {}, h("bdi", {}, file.name), `: ${message}`));
      });
    }
    await refreshView();
    const addedCount = files.length - uploadErrorList.children.length;
    uploadStatus.showMessage(`Added ${addedCount} of ${formatCount(files.length, "file")}.`);
  });

  /** Create a button for `action`, and bind `key` to it unless `key` is "10" or above. */
  function createShortcutButton(key, label, action) {
    if (key.length > 1) return createButton(label, action);
    actionsByKey.set(key.toLowerCase(), action);
    return createButton([h("kbd", { "aria-hidden": "true" }, key), label], action, {
      "aria-keyshortcuts": key,
    });
  }

  const playButton = createShortcutButton("P", "Play", togglePlayback);
  const skipButton = createShortcutButton("S", "Skip", skipSample);
  const undoButton = createShortcutButton("U", "Undo", undoLabel);
  const labelButtons = palette.emotions.map((emotion, index) =>
    createShortcutButton(`${index + 1}`, palette.createBadge(emotion), createLabelHandler(emotion)),
  );
  const labelPanel = h(
    "div",
    { class: "flow", hidden: true },
    player,
    h("div", { class: "button-grid" }, labelButtons),
  );
  const dropZone = createDropZone(
    "Drop clips or a directory, or choose some",
    uploadStatus,
    uploadFiles,
    { multiple: true },
  );
  return {
    content: h(
      "div",
      { class: "columns" },
      createCard(
        "Label what teaches most",
        sampleInfo,
        labelPanel,
        createRow(playButton, skipButton, undoButton),
        status.element,
      ),
      createCard(
        "Add samples without labels",
        createHint(
          "Tonefit adapts to them as they are, and asks first about those that it is least sure of.",
        ),
        dropZone,
        uploadStatus.element,
        uploadErrorList,
      ),
    ),
    onShow: status.createQueuedHandler(() => showNextSample({ autoplay: false })),
    onKeyDown(event) {
      // A focused control keeps its default action for Space.
      const isPlaybackKey = event.key === " " && !event.target.closest("button, a, audio, input");
      const action = isPlaybackKey ? togglePlayback : actionsByKey.get(event.key.toLowerCase());
      if (!action) return;
      event.preventDefault();
      action();
    },
  };
}
