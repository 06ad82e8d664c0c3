import { h } from "./dom.js";

/**
 * Create a file input that also accepts dropped files and directories, and passes the files to
 * `onFiles`. Errors are shown in `status`. `inputProperties` are set on the `<input>`.
 */
export function createDropZone(label, status, onFiles, inputProperties = {}) {
  function submitFiles(files) {
    if (files.length === 1 || (files.length && inputProperties.multiple)) return onFiles(files);
    const message = files.length ? "Drop one file at a time here." : "That holds no file.";
    status.showError(new Error(message));
  }

  function handleChange() {
    if (input.files.length) submitFiles([...input.files]);
    input.value = ""; // Otherwise selecting the same file again fires no `change` event.
  }

  function handleDrop({ dataTransfer }) {
    dropZone.classList.remove("is-dragover");
    const pendingFiles = [...dataTransfer.items].map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? collectFiles(entry) : (item.getAsFile() ?? []);
    });
    Promise.all(pendingFiles).then(
      (filesPerItem) => submitFiles(filesPerItem.flat()),
      (error) => status.showError(error),
    );
  }

  const input = h("input", {
    type: "file",
    class: "visually-hidden",
    onchange: handleChange,
    ...inputProperties,
  });
  const dropZone = h(
    "label",
    {
      class: "drop-zone",
      ondragover: () => dropZone.classList.add("is-dragover"),
      ondragleave: () => dropZone.classList.remove("is-dragover"),
      ondrop: handleDrop,
    },
    input,
    label,
  );
  return dropZone;
}

/** Return the files under `entry` recursively, skipping names that start with a dot. */
async function collectFiles(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const files = [];
  // `readEntries` returns batches (100 entries in Chromium), then an empty array.
  while (true) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return files;
    for (const childEntry of batch) {
      if (!childEntry.name.startsWith(".")) files.push(...(await collectFiles(childEntry)));
    }
  }
}
