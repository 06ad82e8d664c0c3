// The Live view: streams microphone audio over a WebSocket and shows the predictions.

import { createCard, createHint, h, setChildren } from "../dom.js";
import { formatCount, formatDuration, formatPercent } from "../format.js";
import { MicrophoneControl } from "../microphone.js";
import { StatusRegion } from "../status.js";

const MAX_LIST_ITEMS = 10;
const NORMAL_CLOSE_CODE = 1000;

export function createLiveView({ api, palette }) {
  const status = new StatusRegion();
  const chartPanel = h("div", {}, palette.createBarChart("Probabilities"));
  const segmentList = h("ol", { class: "emotion-list", "aria-label": "Utterances, newest first" });
  // Unchecked by default: the microphone would capture the screen reader's speech output.
  const announceCheckbox = h("input", { type: "checkbox" });
  let activeSocket = null;

  function handleStreamEvent(event) {
    if (event.probabilities) {
      setChildren(chartPanel, palette.createBarChart("Probabilities", event.probabilities));
    }
    if (event.type === "segment") {
      segmentList.prepend(
        h(
          "li",
          {},
          h("span", {}, `${formatDuration(event.start_s)} `, palette.createBadge(event.emotion)),
          formatPercent(event.confidence),
        ),
      );
      segmentList.children[MAX_LIST_ITEMS]?.remove();
      if (announceCheckbox.checked) status.showMessage(event.emotion);
    }
    if (event.type === "summary") {
      status.showMessage(`Stopped after ${formatCount(event.segments, "utterance")}.`);
    }
  }

  /** Stream the audio of `sourceNode` to the server. Return a function that ends the stream. */
  async function startStreaming(_mediaStream, sourceNode) {
    const audioContext = sourceNode.context;
    // A WebSocket cannot send an Authorization header, so its URL carries a short-lived token.
    const [{ token }] = await Promise.all([
      api.fetchJson("POST", "/tokens", { body: { scope: "stream", ttl_s: 60 } }),
      audioContext.audioWorklet.addModule(new URL("../pcm-worklet.js", import.meta.url)),
    ]);
    const url = api.buildUrl("/stream", {
      token,
      encoding: "pcm_s16le",
      sample_rate: audioContext.sampleRate,
    });
    const socket = new WebSocket(url.href.replace("http", "ws"));
    activeSocket = socket;
    await new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onerror = () =>
        reject(new Error("The stream could not be opened. Does your proxy pass WebSockets?"));
    });
    // A stopped socket can still deliver events after the next one has opened.
    socket.onmessage = ({ data }) => {
      if (socket === activeSocket) handleStreamEvent(JSON.parse(data));
    };
    socket.onclose = ({ code, reason }) => {
      if (socket !== activeSocket || code === NORMAL_CLOSE_CODE) return;
      microphone.stop();
      status.showError(new Error(reason || "The connection to the server was lost."));
    };
    const sendMessage = (message) => {
      if (socket.readyState === WebSocket.OPEN) socket.send(message);
    };
    const pcmNode = new AudioWorkletNode(audioContext, "pcm", {
      numberOfOutputs: 0,
      channelCount: 1,
      channelCountMode: "explicit",
    });
    sourceNode.connect(pcmNode);
    pcmNode.port.onmessage = ({ data }) => sendMessage(data);
    setChildren(segmentList);
    status.showMessage("Listening.");
    return () => sendMessage(JSON.stringify({ type: "stop" }));
  }

  const microphone = new MicrophoneControl(
    { start: "Start", stop: "Stop" },
    status,
    startStreaming,
  );
  return {
    content: h(
      "div",
      { class: "columns" },
      createCard(
        "Speak, and watch",
        createHint("The meter moves at each pause, and during long speech. No audio is stored."),
        microphone.element,
        chartPanel,
        h(
          "label",
          { class: "hint" },
          announceCheckbox,
          " Announce each utterance (use headphones)",
        ),
        status.element,
      ),
      createCard("Utterances", segmentList),
    ),
    onHide: () => microphone.stop(),
  };
}
