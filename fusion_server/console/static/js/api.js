// The JSON API, which is all that the pages know of the server.

/** The path under which a proxy serves the console; usually empty. */
export const root = document.body.dataset.root;

export class ApiError extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that keeps names from becoming part of the path around them. */
export function path(texts, ...names) {
  return String.raw({ raw: texts }, ...names.map(encodeURIComponent));
}

export const link = (texts, ...names) => root + path(texts, ...names);

export const apiUrl = (place) => `${root}/api/v1${place}`;

export async function request(method, place, { body, timeoutS = 30 } = {}) {
  const headers = { "x-viewfuse-console": "1" };
  if (body) headers["content-type"] = "application/json";
  const signal = AbortSignal.timeout(timeoutS * 1000);
  let answer, content;
  try {
    const send = () => fetch(apiUrl(place), { method, headers, signal, body: JSON.stringify(body) });
    // A change of network cancels pending requests, and a read is safe to repeat.
    answer = await (method === "GET" ? send().catch(send) : send());
    const type = answer.headers.get("content-type") ?? "";
    const isJson = type.includes("json") && answer.status !== 204;
    content = await (isJson ? answer.json() : answer.blob());
  } catch {
    throw new ApiError(0, "The server does not answer.");
  }
  if (answer.ok) return content;
  throw new ApiError(answer.status, content.detail ?? `The server answered ${answer.status}.`);
}

export const get = (place, options) => request("GET", place, options);
export const post = (place, body) => request("POST", place, { body });
export const put = (place, body) => request("PUT", place, { body });
export const remove = (place) => request("DELETE", place);
