#include "cpu/integer/direct.h"
#include "cpu/integer/word_conv.h"
#include "ops/layers/pool.h"

enum {
    MOST_LISTED_TAPS = 1 << 12
};

static bool takes_as_depthwise(const integer_conv_params *p, bool residual) {
    return conv_is_depthwise(&p->conv) && p->requantizes && !residual &&
           volume(p->conv.window.kernel) <= MOST_LISTED_TAPS;
}

bool integer_takes(const integer_conv_params *p, bool residual, cpu_isa isa) {
    return takes_as_depthwise(p, residual) || word_conv_takes(p, isa);
}

static tn_status prepare_layer(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    if (!word_conv_takes(what->params, isa))
        return TN_OK;
    word_filters filters = {what, ISA_SELECT_DOT(isa, word_tiles), word_shape(what->params)};
    const word_census *census;
    tn_status status = word_census_get(&census, &filters);
    if (status == TN_OK)
        status = direct_integer_prepare(out, &filters, census, isa, threads);
    if (status == TN_OK && !out->run)
        status = word_conv_prepare(out, &filters, census, isa, threads);
    region_release(&filters.memory);
    return status;
}

tn_status integer_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    const primitive *kind = what->primitive;
    integer_family *family = NULL;
    if (kind == &prim_encode || kind == &prim_decode)
        family = ISA_SELECT(isa, integer_codec);
    else if (kind == &prim_max_pool && what->inputs[0]->dtype == TN_UINT8)
        family = ISA_SELECT(isa, integer_max_pool);
    else if (kind != &prim_integer_conv)
        return TN_OK;
    else if (takes_as_depthwise(what->params, what->inputs[CONV_RESIDUAL] != NULL))
        family = ISA_SELECT(isa, integer_depthwise);
    return family ? family(out, what, threads) : prepare_layer(out, what, isa, threads);
}
