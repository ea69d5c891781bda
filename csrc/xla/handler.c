#include "handler.h"

#include <fenv.h>

#include "../include/censlik.h"
#include "abi.h"

/* The attribute, as censlik/interop/jax.py writes it. Bit j of `wanted` asks for output j. */
typedef struct {
    int32_t family, sized, truncated, threads, wanted;
} request;

static int64_t draws_of(const xla_buffer *buffer)
{
    return buffer->rank > 1 ? buffer->dims[buffer->rank - 2] : 1;
}

/* The last two axes of `operand` at one position of the result's other axes.
 * Every buffer has the result's rank, and an axis of length 1 repeats. */
static censlik_grid slice_of(const xla_buffer *operand, const xla_buffer *result, int64_t position)
{
    const int64_t *const dims = operand->dims, last = operand->rank - 1;
    int64_t offset = 0, stride = dims[last] * draws_of(operand);
    for (int64_t axis = last - 2; axis >= 0; axis--) {
        offset += position % result->dims[axis] % dims[axis] * stride;
        position /= result->dims[axis];
        stride *= dims[axis];
    }
    return (censlik_grid){(const char *)operand->data +
                              offset * (operand->dtype == XLA_F32 ? 4 : 8),
                          draws_of(operand) == 1 ? 0 : dims[last], dims[last] != 1};
}

static void execute(const xla_call_frame *frame)
{
    const request *const asked = frame->attrs.attrs[0]->data;
    xla_buffer *const *const operands = frame->args.buffers, *const *const results =
                                                                 frame->rets.buffers;
    const xla_buffer *const like = results[0];
    const int64_t last = like->rank - 1, floats = like->dtype == XLA_F32;
    censlik_batch batch = {.draws = draws_of(like),
                           .n = like->dims[last],
                           .float_inputs = floats,
                           .float_outputs = floats,
                           .threads = asked->threads};
    const censlik_prepared prepared = {asked->family, asked->sized, asked->truncated, batch.n,
                                       operands[0]->data};
    int64_t slices = 1;
    for (int64_t axis = 0; axis < last - 1; axis++)
        slices *= like->dims[axis];
    for (int64_t position = 0; position < slices; position++) {
        batch.eta = slice_of(operands[1], like, position);
        if (frame->args.size > 2)
            batch.log_scale = slice_of(operands[2], like, position);
        for (int j = 0, taken = 0; j < 6; j++)
            if (asked->wanted >> j & 1)
                batch.out[j] = (void *)slice_of(results[taken++], like, position).data;
        censlik_evaluate_batch(&prepared, &batch);
    }
}

void *censlik_xla_handler(void *call_frame)
{
    const xla_call_frame *const frame = call_frame;
    if (frame->extension_start && frame->extension_start->type == XLA_METADATA_EXTENSION) {
        xla_metadata *const metadata = frame->extension_start->metadata;
        metadata->api_version = (xla_version){sizeof(xla_version), NULL, XLA_MAJOR, XLA_MINOR};
        metadata->traits = 0;
        return NULL;
    }
    /* XLA flushes subnormal numbers to zero, and the far tails pass through them. */
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    execute(frame);
    fesetenv(&environment);
    return NULL;
}
