// Plain requests to the cluster, to set tests up and check what a program has done.

import assert from 'node:assert/strict';
import { env } from 'node:process';

export const [url] = env.PAWL_URLS.split(',');

export async function request(method, path, body) {
  const headers = { 'content-type': 'application/json' };
  const response = await globalThis.fetch(url + path, {
    method,
    headers,
    body: JSON.stringify(body),
  });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${text}`);
  return JSON.parse(text);
}
