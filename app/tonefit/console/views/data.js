// The Data view: exports, imports and erases a user's data.

import { ignoreNotFound } from "../api.js";
import { createButton, createCard, createHint, createRow, h, setChildren } from "../dom.js";
import { createDropZone } from "../drop-zone.js";
import { formatCount } from "../format.js";
import { StatusRegion } from "../status.js";

export function createDataView({ api, userId, flashMessage, reloadUser }) {
  const status = new StatusRegion();
  const userSummary = h("p");
  const createUserName = () => h("b", {}, h("bdi", {}, userId));
  let exportUrl = null;

  async function refreshUserSummary() {
    const user = await api.findResource("");
    const countsText = user
      ? `${formatCount(user.samples, "sample")}, ${user.labeled_samples} with a label`
      : "no samples";
    setChildren(userSummary, createUserName(), ` has ${countsText}.`);
    exportButton.disabled = !user;
  }

  const exportUser = status.createQueuedHandler(async () => {
    status.showMessage("Exporting…");
    URL.revokeObjectURL(exportUrl);
    const response = await api.sendRequest("GET", "/export");
    exportUrl = URL.createObjectURL(await response.blob());
    h("a", { href: exportUrl, download: `tonefit-${userId.slice(0, 64)}.zip` }).click();
    status.showMessage("Exported.");
  });

  const importUser = status.createQueuedHandler(async ([file]) => {
    status.showMessage("Importing…");
    const result = await api.sendWrite("POST", "/import", { body: file });
    await refreshUserSummary();
    const importedText = formatCount(result.imported_samples, "sample");
    status.showMessage(`Imported ${importedText}; ${result.skipped_samples} already there.`);
  });

  const eraseUser = status.createQueuedHandler(async () => {
    confirmDialog.close();
    const response = await ignoreNotFound(api.sendRequest("DELETE", ""));
    // Reload to discard the clips and results that the other views have cached.
    reloadUser(response ? "Erased." : "There was nothing to erase.");
  });

  const exportButton = createButton("Export as a zip", exportUser);
  const confirmDialog = h(
    "dialog",
    { class: "card", "aria-labelledby": "erase-title" },
    h("h2", { id: "erase-title" }, "Erase ", createUserName(), "?"),
    h("p", {}, "Their audio, labels and model are removed for good."),
    createRow(
      createButton("Cancel", () => confirmDialog.close()),
      createButton("Erase for good", eraseUser, { class: "danger" }),
    ),
  );
  const eraseButton = createButton("Erase…", () => confirmDialog.showModal(), { class: "danger" });
  const dropZone = createDropZone("Drop a zip from an export, or choose one", status, importUser, {
    accept: ".zip",
  });
  return {
    content: [
      createCard(
        "This user's data",
        userSummary,
        createRow(exportButton, eraseButton),
        status.element,
      ),
      createCard("Import", createHint("Adds an export's samples to this user."), dropZone),
      confirmDialog,
    ],
    onShow: status.createQueuedHandler(async () => {
      await refreshUserSummary();
      status.showMessage(flashMessage);
      flashMessage = "";
    }),
    onHide: () => confirmDialog.close(),
  };
}
