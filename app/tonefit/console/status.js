import { h, setChildren } from "./dom.js";

/** Shows a view's latest message or error in ARIA live regions, which screen readers announce. */
export class StatusRegion {
  #message = h("p", { class: "notice", role: "status" });
  #error = h("p", { class: "notice error", role: "alert" });
  #queueTail = Promise.resolve();
  element = h("div", { class: "status-region" }, this.#message, this.#error);

  showMessage(...children) {
    setChildren(this.#error);
    setChildren(this.#message, children);
  }

  showError(error) {
    if (error.name === "AbortError") return;
    setChildren(this.#message);
    setChildren(this.#error, error.message);
  }

  clear() {
    this.showMessage();
  }

  /**
   * Wrap `action` in an event handler that shows its errors here. All handlers of this region run
   * serially, so requests from rapid clicks keep their order.
   */
  createQueuedHandler(action) {
    return (...args) => {
      this.#queueTail = this.#queueTail
        .then(() => action(...args))
        .catch((error) => this.showError(error));
      return this.#queueTail;
    };
  }
}
