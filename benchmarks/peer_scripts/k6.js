import http from "k6/http";

const body = open(__ENV.BENCH_BODY, "b");
const duration = `${__ENV.BENCH_SECONDS}s`;
const rate = Number(__ENV.BENCH_RATE);

export const options = {
  insecureSkipTLSVerify: true,
  discardResponseBodies: true,
  summaryTrendStats: ["p(99)"],
  scenarios: {
    load: rate
      ? { executor: "constant-arrival-rate", rate, duration, preAllocatedVUs: 3 * rate }
      : { executor: "constant-vus", vus: Number(__ENV.BENCH_USERS), duration },
  },
};

export default function () {
  http.post(__ENV.BENCH_URL, body, { headers: { "Content-Type": "application/octet-stream" } });
}

export function handleSummary({ metrics }) {
  const { count, rate: perSecond } = metrics.http_reqs.values;
  const p99 = metrics.http_req_duration.values["p(99)"];
  return { stdout: JSON.stringify({ requests: count, per_second: perSecond, p99_ms: p99 }) };
}
