// The operations of the file catalog, which give only what the account may see.

import { overNetwork, request } from "../../api/http.js";
import { useLoad } from "../../lib/hooks.js";
import { parseJson } from "../../lib/values.js";

export const REFRESH_MS = 3000;
export const MOST_LISTED = 100;

/** An argument that is empty is left out. */
export async function ask(operation, given = {}, signal) {
  const body = Object.fromEntries(Object.entries(given).filter(([, value]) => value));
  const response = await request(`data/${operation}`, { body, signal });
  return parseJson(await overNetwork(response.text(), signal));
}

export function useAnswer(operation, given, options = { every: REFRESH_MS }) {
  return useLoad((signal) => ask(operation, given, signal), [operation, given], options);
}

/** Gives `{items, more}`, however long the whole list is. */
export function useFirst(operation, given, options) {
  return useAnswer(`${operation}?first=${MOST_LISTED}`, given, options);
}
