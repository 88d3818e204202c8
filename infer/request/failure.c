/* OpenAI's error object. */
#include "gguf/text/json_value.h"
#include "infer/request/compose.h"

/* Clients try again after 429 and any 5xx, so only a fault that may pass gets those. */
int infer_status_of(int code)
{
    switch (-code) {
    case EBUSY:
        return 429;
    case ENOMEM:
    case ECANCELED:
        return 503;
    case E2BIG:
    case EBADMSG:
    case EFBIG:
    case EILSEQ:
    case EINVAL:
    case ENODATA:
    case ENOKEY:
    case ENOTSUP:
    case ERANGE:
        return 400;
    default:
        return 500;
    }
}

static const char *type_of(int status)
{
    static const struct {
        int status;
        const char *type;
    } types[] = {
        {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
        {429, "rate_limit_error"},     {500, "server_error"},     {501, "not_supported_error"},
        {503, "unavailable_error"},
    };
    for (size_t i = 0; i < GGUF_COUNT(types); i++)
        if (types[i].status == status)
            return types[i].type;
    return "invalid_request_error";
}

static void put_error(int status, const char *type, const char *message, struct gguf_buf *out)
{
    struct gguf_error line;
    gguf_error_set(&line, "%s", message);
    gguf_buf_puts(out, "{\"error\":{\"message\":");
    gguf_json_put_name(out, gguf_str_of(line.message));
    gguf_buf_printf(out, ",\"type\":\"%s\",\"param\":null,\"code\":%d}}\n", type, status);
}

void infer_put_error(int status, const char *message, struct gguf_buf *out)
{
    put_error(status, type_of(status), message, out);
}

void infer_compose_failure(struct infer_composer *composer, int code, const char *message)
{
    int status = infer_status_of(code);
    bool is_event = composer->out.n_bytes > 0;
    gguf_buf_puts(&composer->out, is_event ? "data: " : "");
    put_error(status, code == -E2BIG ? "exceed_context_size_error" : type_of(status), message,
              &composer->out);
    gguf_buf_puts(&composer->out, is_event ? "\n" : "");
}
