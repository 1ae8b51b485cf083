wrk.method = "POST"
wrk.body = io.open(os.getenv("BENCH_BODY"), "rb"):read("*a")
wrk.headers["Content-Type"] = "application/octet-stream"

local rate = tonumber(os.getenv("BENCH_RATE"))
if rate > 0 then
  local pause_ms = 1000 * tonumber(os.getenv("BENCH_USERS")) / rate
  function delay() return pause_ms end
end

function done(summary, latency)
  print(string.format('{"requests": %d, "per_second": %f, "p99_ms": %f}',
    summary.requests, summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000))
end
