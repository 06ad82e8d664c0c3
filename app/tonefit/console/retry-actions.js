import { isMultipleChannelsError } from "./api.js";
import { createButton, createRow, h, moveFocusToView, setChildren } from "./dom.js";

export const CHANNEL_LABELS = ["Left channel", "Right channel"];

/** Buttons that resubmit a recording after a failed request, so that it is not lost. */
export class RetryActions {
  element = h("div");

  /**
   * Return the result of `sendRequest()`. If it fails, show buttons that call `onRetry` and throw.
   * A network or 5xx error retries with the same `channel`. A `multiple_channels` error shows one
   * button per channel, because the server never chooses between two speakers.
   */
  async runWithRetry(sendRequest, channel, onRetry) {
    this.clear();
    try {
      return await sendRequest();
    } catch (error) {
      if (error.status === 0 || error.status >= 500) {
        this.#showButtons([createButton("Try again", () => onRetry(channel))]);
      }
      if (!isMultipleChannelsError(error)) throw error;
      this.#showButtons(
        CHANNEL_LABELS.map((label, index) => createButton(label, () => onRetry(index))),
      );
      throw new Error(
        "The channels have different speakers. Choose the user's, and never an employee's.",
      );
    }
  }

  clear() {
    moveFocusToView(this.element);
    setChildren(this.element);
  }

  #showButtons(buttons) {
    setChildren(this.element, createRow(buttons));
    buttons[0].focus();
  }
}
