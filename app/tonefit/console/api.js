// HTTP API client. URLs are relative, so the console also works under a proxy's path prefix.

/** A random id for each uploaded file, from which its idempotency keys are derived. */
const uploadIds = new WeakMap();

/** A problem response or `error` event. `status` is 0 for a network error. */
export class ApiError extends Error {
  name = "ApiError";

  /** `code` is null unless the error came from Tonefit, rather than a proxy or the network. */
  constructor({ status, code = null, detail }) {
    super(detail.replaceAll("`", ""));
    this.status = status;
    this.code = code;
  }
}

/** Return whether the request that threw `error` must be repeated with a `channel` parameter. */
export const isMultipleChannelsError = (error) => error.code === "multiple_channels";

/** Resolve to the value of `promise`, or to null if it rejects with status 404. */
export const ignoreNotFound = (promise) =>
  promise.catch((error) => {
    if (error.status === 404) return null;
    throw error;
  });

export class ApiClient {
  #credential;
  #onUnauthorized;
  #basePath;
  #signal;
  #pendingWriteCount = 0;

  /** `credential` is an API key or a sign-in token. `onUnauthorized` receives every 401 error. */
  constructor(credential, onUnauthorized, { basePath = "", signal } = {}) {
    this.#credential = credential;
    this.#onUnauthorized = onUnauthorized;
    this.#basePath = basePath;
    this.#signal = signal;
  }

  get hasPendingWrites() {
    return this.#pendingWriteCount > 0;
  }

  /** Return a client for the paths under `users/{userId}`. `signal` aborts all its requests. */
  forUser(userId, signal) {
    const basePath = `users/${encodeURIComponent(userId)}`;
    return new ApiClient(this.#credential, this.#onUnauthorized, { basePath, signal });
  }

  /** Return the absolute URL of `path`, omitting null and undefined values of `query`. */
  buildUrl(path, query = {}) {
    const url = new URL(this.#basePath + path, document.baseURI);
    for (const [name, value] of Object.entries(query)) {
      if (value != null) url.searchParams.set(name, value);
    }
    return url;
  }

  /** Return a 2xx response, or throw `ApiError`. A `body` that is not a Blob is sent as JSON. */
  async sendRequest(method, path, { query, body, headers, signal } = {}) {
    const isJson = body && !(body instanceof Blob);
    const response = await fetch(this.buildUrl(path, query), {
      method,
      body: isJson ? JSON.stringify(body) : body,
      headers: {
        Authorization: `Bearer ${this.#credential}`,
        "Content-Type": isJson ? "application/json" : "application/octet-stream",
        ...headers,
      },
      cache: "no-store", // Keep users' audio out of the browser's disk cache.
      signal: AbortSignal.any([signal, this.#signal].filter(Boolean)),
    }).catch((error) => {
      throw error instanceof TypeError
        ? new ApiError({ status: 0, detail: "The server does not respond. Is it running?" })
        : error;
    });
    if (response.ok) return response;
    const { status } = response;
    const { code, detail } = await response.json().catch(() => ({}));
    const error = new ApiError({
      status,
      code,
      detail: detail ?? `The server responded ${status}.`,
    });
    if (status === 401) this.#onUnauthorized(error);
    throw error;
  }

  async fetchJson(method, path, options) {
    const response = await this.sendRequest(method, path, options);
    return response.json();
  }

  /** GET `path`, returning null on 404. A user without samples does not exist yet. */
  findResource(path, query) {
    return ignoreNotFound(this.fetchJson("GET", path, { query }));
  }

  /** Call `fetchJson`, and report the request in `hasPendingWrites`: aborting it loses data. */
  async sendWrite(method, path, options) {
    this.#pendingWriteCount++;
    try {
      return await this.fetchJson(method, path, options);
    } finally {
      this.#pendingWriteCount--;
    }
  }

  /** Yield the objects of an NDJSON response as they arrive. */
  async *streamNdjson(method, path, options) {
    const response = await this.sendRequest(method, path, options);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let partialLine = "";
    while (true) {
      const { done, value: chunk } = await reader.read();
      if (done) return;
      const lines = (partialLine + chunk).split("\n");
      partialLine = lines.pop();
      yield* lines.map((line) => JSON.parse(line));
    }
  }

  /** Return the updated sample, or null if it has been deleted. */
  setLabel({ id }, label) {
    return ignoreNotFound(this.sendWrite("PATCH", `/samples/${id}`, { body: { label } }));
  }

  /** Upload `file` with an idempotency key, so a retry after a lost response adds no duplicate. */
  addSample(file, query) {
    if (!uploadIds.has(file)) {
      // `crypto.randomUUID` is unavailable over plain HTTP.
      uploadIds.set(file, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    }
    const encodedLabel = encodeURIComponent(query.label);
    const headers = {
      "Idempotency-Key": `${uploadIds.get(file)} ${query.channel} ${encodedLabel}`,
    };
    return this.sendWrite("POST", "/samples", { body: file, query, headers });
  }
}
