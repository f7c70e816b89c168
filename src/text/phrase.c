#include "text/phrase.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/plain_text.h"

phrase phrase_format(const char *format, ...) {
    phrase result;
    va_list arguments;
    va_start(arguments, format);
    (void)plain_vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

phrase as_count(uint64_t count) {
    if (count < 1000)
        return phrase_format("%" PRIu64, count);
    return phrase_format("%s,%03" PRIu64, as_count(count / 1000).text, count % 1000);
}

phrase as_count_of(uint64_t count, const char *noun) {
    return phrase_format("%s %s%s", as_count(count).text, noun, count == 1 ? "" : "s");
}

phrase as_bytes(uint64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 999.5; unit++)
        size /= 1000;
    return phrase_format("%.3g %s", size, units[unit]);
}

phrase as_percent(double share) {
    return phrase_format("%.2f%%", 100 * share);
}

phrase as_duration(double seconds) {
    long whole = (long)MIN(seconds + 0.5, 1e9);
    if (whole < 3600)
        return phrase_format("%ld:%02ld", whole / 60, whole % 60);
    return phrase_format("%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
}

phrase as_shape(const tn_shape *shape) {
    if (shape->rank <= 0)
        return phrase_format("%s", shape->rank ? "?" : "scalar");
    phrase result = {""};
    for (int i = 0; i < shape->rank; i++) {
        phrase size =
            shape->dims[i] < 0 ? (phrase){"?"} : phrase_format("%" PRId64, shape->dims[i]);
        result = phrase_format("%s%s%s", result.text, i ? "x" : "", size.text);
    }
    return result;
}

phrase as_factor(double factor) {
    return phrase_format(factor < 9.95 ? "%.1f times" : "%.0f times", factor);
}
