// The Call view: streams the emotion timeline of a long recording.

import { ApiError } from "../api.js";
import {
  createButton,
  createCard,
  createHint,
  createRow,
  createTable,
  h,
  setAudioSource,
  setChildren,
} from "../dom.js";
import { createDropZone } from "../drop-zone.js";
import { formatCount, formatDuration, formatPercent } from "../format.js";
import { CHANNEL_LABELS, RetryActions } from "../retry-actions.js";
import { StatusRegion } from "../status.js";
import { Waveform } from "../waveform.js";

export function createCallView({ api, palette }) {
  const status = new StatusRegion();
  const retryActions = new RetryActions();
  const resultPanel = h("div", { class: "flow" });
  const player = h("audio", { controls: true, "aria-label": "The call" });
  let abortController = null;

  function analyzeCall(file, channel) {
    abortController?.abort();
    abortController = new AbortController();
    setChildren(resultPanel);
    status.showMessage("Listening…");
    const { signal } = abortController;
    retryActions
      .runWithRetry(
        () => streamTimeline(file, channel, signal),
        channel,
        (retryChannel) => analyzeCall(file, retryChannel),
      )
      .catch((error) => status.showError(error));
  }

  async function streamTimeline(file, channel, signal) {
    const waveform = new Waveform(palette, seekAndPlay);
    const progressBar = h("progress", { "aria-label": "Heard so far" });
    const query = { format: "ndjson", waveform: true, channel };
    setAudioSource(player, file);
    player.ontimeupdate = () => waveform.setPlayhead(player.currentTime);
    for await (const event of api.streamNdjson("POST", "/timeline", {
      body: file,
      query,
      signal,
    })) {
      signal.throwIfAborted();
      if (event.type === "error") throw new ApiError(event);
      if (!resultPanel.children.length) {
        setChildren(resultPanel, createWaveformCard(file, channel, waveform, progressBar));
      }
      if (event.type === "segment") waveform.segments.push(event);
      else waveform.durationS = event.duration_s;
      if (event.type === "progress") {
        waveform.levels.push(...event.levels);
        progressBar.value = event.position_s / event.duration_s;
      }
      waveform.scheduleRedraw();
      if (event.type === "summary") {
        progressBar.remove();
        showSummary(event, waveform.segments);
        return;
      }
    }
    throw new Error("The response was interrupted. Drop the call again.");
  }

  function showSummary(summary, segments) {
    if (!summary.segments) {
      status.showMessage("No speech was found.");
      return;
    }
    resultPanel.append(
      h("div", { class: "columns" }, createSummaryCard(summary), createSegmentsCard(segments)),
    );
    status.showMessage(`Found ${formatCount(summary.segments, "utterance")}.`);
  }

  function seekAndPlay(timeS) {
    player.currentTime = timeS;
    player.play().catch((error) => {
      if (error.name !== "NotSupportedError") return;
      const message =
        "This browser cannot play the file's format. To hear it here, save it as MP3 or FLAC.";
      status.showError(new Error(message));
    });
  }

  function createSeekButton({ start_s: startS }) {
    return createButton(formatDuration(startS), () => seekAndPlay(startS), {
      class: "link",
      "aria-label": `Play from ${formatDuration(startS)}`,
    });
  }

  function createWaveformCard(file, channel, waveform, progressBar) {
    const title = [
      h("bdi", {}, file.name),
      channel in CHANNEL_LABELS && ` · ${CHANNEL_LABELS[channel]}`,
    ];
    const legend = createRow(
      palette.emotions.map((emotion) => palette.createBadge(emotion)),
      createHint("Click the waveform to play from there."),
    );
    return createCard(title, waveform.element, legend, progressBar, player);
  }

  function createSummaryCard(summary) {
    const { duration_s: durationS, speech_s: speechS, start, end, angriest: peakAnger } = summary;
    return createCard(
      "Summary",
      palette.createBarChart("Shares of the speech", summary.shares),
      createHint(`${formatDuration(speechS)} of speech in ${formatDuration(durationS)}.`),
      h(
        "p",
        {},
        "First third: ",
        palette.createBadge(start.emotion),
        ". Last third: ",
        palette.createBadge(end.emotion),
        ".",
      ),
      peakAnger &&
        h(
          "p",
          {},
          "The angriest moment is at ",
          createSeekButton(peakAnger),
          `, with ${formatPercent(peakAnger.anger)} anger.`,
        ),
    );
  }

  function createSegmentsCard(segments) {
    const rows = segments.map((segment) => [
      createSeekButton(segment),
      palette.createBadge(segment.emotion),
      formatPercent(segment.confidence),
    ]);
    const table = createTable("Utterances", ["start", "emotion", "confidence"], rows);
    return createCard("Utterances", table);
  }

  const dropZone = createDropZone(
    "Drop a recording of up to four hours, or choose one. Nothing is stored.",
    status,
    ([file]) => analyzeCall(file),
  );
  return {
    content: [
      createCard("Analyse a call", dropZone, status.element, retryActions.element),
      resultPanel,
    ],
  };
}
