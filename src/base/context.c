#include "base/context.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/callback.h"
#include "base/checked.h"
#include "base/cores.h"
#include "base/group.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/parallel.h"
#include "base/plain_text.h"

static const tn_context_options defaults = {.device = TN_DEVICE_CPU};

const char *tn_version(void) {
    return THINNET_VERSION;
}

void tn_context_options_init(tn_context_options *options, size_t size) {
    options_write_defaults(options, size, &defaults, sizeof defaults);
}

tn_status tn_context_new(tn_context **out, const tn_context_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    tn_context_options chosen = defaults;
    TRY(options_read(&chosen, sizeof chosen, options, "tn_context_options"));
    if (chosen.device != TN_DEVICE_CPU)
        return FAIL(TN_ERROR_UNSUPPORTED, "there is no device %d in this build", chosen.device);
    if (chosen.threads < 0 || chosen.threads > MOST_THREADS)
        return FAIL(TN_ERROR_ARGUMENT, "the thread count is %d; it must be from 0 (all) to %d",
                    chosen.threads, MOST_THREADS);
    tn_context *context = mem_alloc(1, sizeof *context);
    if (!context)
        return TN_ERROR_MEMORY;
    *context = (tn_context){.device = chosen.device,
                            .threads = chosen.threads ? chosen.threads
                                                      : MIN(cores_default_threads(), MOST_THREADS),
                            .log = chosen.log,
                            .log_payload = chosen.log_payload,
                            .poll = chosen.poll,
                            .poll_payload = chosen.poll_payload};
    tn_status status = group_join(context, &chosen);
    if (status == TN_OK)
        *out = context;
    else
        tn_context_free(context);
    return status;
}

void tn_context_free(tn_context *context) {
    if (context)
        group_free(context);
    mem_free(context);
}

int tn_context_threads(const tn_context *context) {
    return context ? context->threads : 0;
}

__attribute__((format(printf, 3, 0))) static void say(const tn_context *context, tn_log_level level,
                                                      const char *format, va_list arguments) {
    if (!context->log)
        return;
    char message[ERROR_CAPACITY];
    int rank = context->ranks.rank;
    size_t start = rank ? (size_t)snprintf(message, sizeof message, "rank %d: ", rank) : 0;
    plain_vsnprintf(message + start, sizeof message - start, format, arguments);
    context->log(level, message, context->log_payload);
}

void context_log(const tn_context *context, tn_log_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (group_leads(context))
        say(context, level, format, arguments);
    va_end(arguments);
}

void context_warn_from_any_rank(const tn_context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(context, TN_LOG_WARNING, format, arguments);
    va_end(arguments);
}

tn_status context_poll(const tn_context *context) {
    return context->poll ? callback_result(context->poll(context->poll_payload), "the poll")
                         : TN_OK;
}
