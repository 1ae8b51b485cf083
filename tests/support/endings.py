"""The ways in which model servers end a stream badly under status 200, after their own source."""

from tests.support.streams import chat, event, line, tgi

DONE = b"data: [DONE]\n\n"
CHAT, TGI, LMI = event(chat("a")), event(tgi("a")), line(tgi("a"))
WHY = "No room"


def finishing(reason):
    return {"choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": reason}]}


def response(status, error=None):
    return {"type": "response.completed", "response": {"status": status, "error": error}}


# Each is a first token, how the stream goes on, and a part of the message that we give.
BAD_ENDINGS = {
    "vllm-error": (CHAT, event({"error": {"message": WHY, "code": 500}}) + DONE, WHY),
    "vllm-old-error": (CHAT, event({"object": "error", "message": WHY, "code": 400}) + DONE, WHY),
    "vllm-abort": (CHAT, event(finishing("abort")) + DONE, '"abort"'),
    "vllm-completion-abort": (
        event({"choices": [{"text": "a"}]}),
        event({"choices": [{"text": "", "finish_reason": "abort"}]}) + DONE,
        '"abort"',
    ),
    "vllm-second-choice": (
        CHAT,
        event({"choices": [{"finish_reason": "stop"}, {"finish_reason": "abort"}]}),
        '"abort"',
    ),
    "vllm-response-cancelled": (CHAT, event(response("cancelled")), '"cancelled"'),
    "tgi-error": (TGI, event({"error": WHY, "error_type": "overloaded"}), WHY),
    "lmi-error": (LMI, line({"token": {"id": -1}, "details": {"finish_reason": "error"}}), "error"),
    "lmi-abort": (LMI, line(tgi("") | {"details": {"finish_reason": "abort"}}), '"abort"'),
    "lmi-chat-error": (line(chat("a")), line(finishing("error")), '"error"'),
    "lmi-code": (LMI, b'{"code":424,"error":"No room"}', WHY),
    "lmi-code-with-empty-error": (LMI, b'{"code":424,"error":""}', "424"),
    "lmi-code-alone": (LMI, b'{"code":424}', "424"),
    "lmi-batch": (LMI, b'{"code":200,"message":"Batch inference failed","content":{}}', "Batch"),
    "lmi-dynamic-batch": (line({"outputs": ["a"]}), b"No room on GPU 0\nTry less", WHY),
    "sglang-interrupted": (CHAT, event(finishing("server_interrupted")) + DONE, "interrupted"),
    "sglang-generate": (
        event({"text": "a", "meta_info": {"finish_reason": None}}),
        event({"text": "a", "meta_info": {"finish_reason": {"type": "abort", "message": WHY}}}),
        WHY,
    ),
    "sglang-response-failed": (CHAT, event(response("failed", {"message": WHY})), WHY),
    "llama-error": (CHAT, event({"error": {"code": 500, "message": WHY}}), WHY),
    "llama-error-field": (CHAT, b'error: {"code":400,"message":"No room"}\n\n' + DONE, WHY),
    "error-event": (CHAT, b"event: error\n" + event({"code": 1, "message": WHY}), WHY),
    "error-event-as-text": (CHAT, b"event: error\r\ndata: No room", WHY),
    "error-event-with-no-data": (CHAT, b"event: error\n\n", "no data"),
    "error-type": (CHAT, event({"type": "error", "message": WHY}), WHY),
    "cut-error": (CHAT, b'data: {"error": {"message": "No room, beca\n\n', WHY),
}
