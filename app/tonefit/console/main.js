// Entry point: authentication, user selection and hash routing.

import { ApiClient } from "./api.js";
import { h, setChildren } from "./dom.js";
import { EmotionPalette } from "./emotions.js";
import { createCallView } from "./views/call.js";
import { createDataView } from "./views/data.js";
import { createEnrollView } from "./views/enroll.js";
import { createLabelView } from "./views/label.js";
import { createLiveView } from "./views/live.js";
import { createModelView } from "./views/model.js";
import { createPredictView } from "./views/predict.js";

// A key is the view's title and, in lowercase, its URL fragment. A factory returns
// `{ content, onShow?, onHide?, onKeyDown? }`, which is cached until the user is closed.
const VIEW_FACTORIES = {
  Try: createPredictView,
  Enrol: createEnrollView,
  Label: createLabelView,
  Model: createModelView,
  Call: createCallView,
  Live: createLiveView,
  Data: createDataView,
};
const DEFAULT_VIEW_NAME = "Try";
const DEFAULT_USER_ID = "me";
const SIGN_IN_HASH_PREFIX = "#sign-in=";
const SIGN_IN_TOKEN_PREFIX = "tfs_";
const MAX_USER_SUGGESTIONS = 200;

const navigationBar = document.querySelector("nav");
const userForm = document.getElementById("user-form");
const userIdInput = document.getElementById("user-id");
const userSuggestions = document.getElementById("user-suggestions");
const signInForm = document.getElementById("sign-in-form");
const apiKeyInput = document.getElementById("api-key");
const signOutButton = document.getElementById("sign-out-button");
const viewContainer = document.getElementById("view-container");
const pageError = document.getElementById("page-error");

const getViewHash = (viewName) => `#${viewName.toLowerCase()}`;

let session = null;
let activeUser = null;

async function signIn(credential) {
  try {
    // `fetch` would reject an invalid header with the same TypeError as a network error.
    if (!/^[ -~]+$/.test(credential)) throw new Error("That is not an API key.");
    const isSignInToken = credential.startsWith(SIGN_IN_TOKEN_PREFIX);
    const api = new ApiClient(credential, (error) =>
      signOut(isSignInToken ? error.message : "The server rejects this key."),
    );
    const { emotions } = await api.fetchJson("GET", "emotions");
    session = { api, palette: new EmotionPalette(emotions) };
    sessionStorage.setItem("key", credential);
    renderAuthState(true);
    openUser(sessionStorage.getItem("user") ?? DEFAULT_USER_ID);
  } catch (error) {
    // On 401, the client has already called `signOut`.
    if (error.status !== 401) renderAuthState(Boolean(session), error.message);
  }
}

function signOut(errorMessage = "") {
  closeUser();
  session = null;
  sessionStorage.removeItem("key");
  renderAuthState(false, errorMessage);
}

function renderAuthState(isSignedIn, errorMessage = "") {
  for (const element of [userForm, navigationBar, signOutButton]) element.hidden = !isSignedIn;
  signInForm.hidden = isSignedIn;
  signInForm.reset();
  setChildren(pageError, errorMessage);
  if (!isSignedIn) apiKeyInput.focus();
}

/** Discard all views and start over with `userId`. The Data view shows `flashMessage` once. */
function openUser(userId, flashMessage = "") {
  closeUser();
  setChildren(pageError);
  sessionStorage.setItem("user", userId);
  userIdInput.value = userId;
  const abortController = new AbortController();
  const api = session.api.forUser(userId, abortController.signal);
  const reloadUser = (message) => openUser(userId, message);
  activeUser = {
    context: { api, userId, palette: session.palette, flashMessage, reloadUser },
    abortController,
    views: new Map(),
    activeView: null,
  };
  handleRoute();
}

function closeUser() {
  activeUser?.abortController.abort();
  deactivateView();
  activeUser = null;
  setChildren(viewContainer);
}

function deactivateView() {
  activeUser?.activeView?.onHide?.();
  for (const player of document.querySelectorAll("audio")) player.pause();
}

function getOrCreateView(viewName) {
  if (!activeUser.views.has(viewName)) {
    const view = VIEW_FACTORIES[viewName](activeUser.context);
    view.element = h(
      "div",
      { class: "view", role: "region", "aria-label": `${viewName} view`, tabindex: -1 },
      view.content,
    );
    viewContainer.append(view.element);
    activeUser.views.set(viewName, view);
  }
  return activeUser.views.get(viewName);
}

function activateView(viewName) {
  deactivateView();
  const activeView = getOrCreateView(viewName);
  activeUser.activeView = activeView;
  for (const view of activeUser.views.values()) view.element.hidden = view !== activeView;
  for (const link of navigationBar.children) {
    link.ariaCurrent = link.hash === getViewHash(viewName) ? "page" : null;
  }
  document.title = `${viewName} · Tonefit`;
  activeView.element.focus({ preventScroll: true });
  activeView.onShow?.();
}

function handleRoute() {
  if (location.hash.startsWith(SIGN_IN_HASH_PREFIX)) {
    const token = location.hash.slice(SIGN_IN_HASH_PREFIX.length);
    history.replaceState(null, "", location.pathname); // Remove the token from the address bar.
    signIn(token);
  } else if (activeUser) {
    const viewName = Object.keys(VIEW_FACTORIES).find(
      (name) => getViewHash(name) === location.hash,
    );
    activateView(viewName ?? DEFAULT_VIEW_NAME);
  }
}

async function loadUserSuggestions() {
  const query = { limit: MAX_USER_SUGGESTIONS };
  const page = await session.api.fetchJson("GET", "users", { query }).catch(() => null);
  const options = page?.items.map(({ id }) => h("option", { value: id }));
  setChildren(userSuggestions, options);
}

function handleUserChange() {
  const inputValue = userIdInput.value;
  // Trim whitespace, which would create a separate user, unless an existing id matches exactly.
  const isExistingId = [...userSuggestions.options].some((option) => option.value === inputValue);
  const userId = isExistingId ? inputValue : inputValue.trim();
  // URL parsing resolves "." and ".." as path segments, so requests would go to another resource.
  if (["", ".", ".."].includes(userId)) {
    setChildren(pageError, "The console cannot open a user whose id is blank, or just dots.");
  } else if (userId !== activeUser.context.userId) {
    if (activeUser.context.api.hasPendingWrites) {
      setChildren(pageError, "This user's samples are still being saved. Try again in a moment.");
    } else {
      openUser(userId);
    }
  }
  userIdInput.value = activeUser.context.userId;
}

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (!event.target.closest("header")) activeUser?.activeView.onKeyDown?.(event);
}

setChildren(
  navigationBar,
  Object.keys(VIEW_FACTORIES).map((name) => h("a", { href: getViewHash(name) }, name)),
);
addEventListener("hashchange", handleRoute);
addEventListener("keydown", handleKeyDown);
addEventListener("beforeunload", (event) => {
  if (activeUser?.context.api.hasPendingWrites) event.preventDefault();
});
// Blurring fires `change`, so a dropped file goes to the user id that was just typed.
addEventListener("dragenter", () => userIdInput.blur());
// By default, submitting a form or dropping a file outside a drop zone unloads the page.
for (const type of ["dragover", "drop", "submit"]) {
  addEventListener(type, (event) => event.preventDefault());
}
signInForm.addEventListener("submit", () => signIn(apiKeyInput.value.trim()));
signOutButton.addEventListener("click", () => signOut());
userForm.addEventListener("submit", handleUserChange);
userIdInput.addEventListener("focus", loadUserSuggestions);
// `change` also fires on blur, so the input always shows the user that receives new samples.
userIdInput.addEventListener("change", handleUserChange);

if (location.hash.startsWith(SIGN_IN_HASH_PREFIX)) handleRoute();
else if (sessionStorage.getItem("key")) signIn(sessionStorage.getItem("key"));
else renderAuthState(false);
