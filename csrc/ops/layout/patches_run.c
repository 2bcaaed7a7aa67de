// The plans and launches of im2col and col2im.
#include <inttypes.h>
#include <string.h>

#include "layout/layout_args.h"
#include "ops/layout/layout.h"
#include "ops/tile/tile.h"

static const char *name_of(const Patches *job) { return job->folds ? "col2im" : "im2col"; }

// For one block of channels of one image.
static int64_t plane_threads(const Patches *job) {
    return job->folds ? patch_pixels(job)
                      : patch_windows(job) * job->axes[DEPTH].taps * job->axes[HEIGHT].taps;
}

bool patches_plan(const Patches *job, const Device *device, const char *variant, LayoutPlan *plan,
                  Error *error) {
    *plan = (LayoutPlan){0};
    if (device->target->platform == CPU)
        return plan_cpu((double)(job->batch * job->channels) * (double)(patch_taps(job) * patch_windows(job)),
                        device, variant, &plan->cpu, error);
    if (variant && strcmp(variant, name_of(job)) != 0)
        return FAIL(error, VALUE_ERROR, "variant is '%.64s', but on %s must be one of %s", variant,
                    device->target->name, name_of(job));
    return plane_threads(job) <= INT32_MAX ||
           FAIL(error, VALUE_ERROR, "a channel has %" PRId64 " %s, but on a GPU may have 2^31 - 1 at most",
                plane_threads(job), job->folds ? "pixels" : "lines in all its windows");
}

Text patches_key(const Patches *job) {
    Text key = {""};
    append(&key, "%s bytes=%d n=%" PRId64 " c=%" PRId64, name_of(job), job->item_bytes, job->batch,
           job->channels);
    for (const ConvAxis *axis = job->axes; axis < job->axes + CONV_AXES; axis++)
        append(&key, " [%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "]", axis->size, axis->taps,
               axis->stride, axis->dilation, axis->padding);
    return key;
}

Text patches_plan_text(const Patches *job, const Device *device, LayoutPlan plan) {
    Text text = {""};
    append(&text, "%s N=%" PRId64 " C=%" PRId64 " with %" PRId64 " windows of %" PRId64 " taps on %s: ",
           name_of(job), job->batch, job->channels, patch_windows(job), patch_taps(job),
           device->target->name);
    if (device->target->platform == CPU)
        describe_cpu(&text, plan.cpu);
    else
        append(&text, "variant %s", name_of(job));
    return text;
}

static PatchAxis axis_for_kernel(ConvAxis axis, int64_t pixel_bytes, int64_t window_bytes,
                                 int64_t tap_bytes) {
    const int64_t common = common_divisor(axis.stride, axis.dilation), taps = axis.stride / common,
                  windows = axis.dilation / common;
    const bool repeats =
        taps < axis.taps && windows < axis.outputs; // if not, the product below could overflow
    return (PatchAxis){divisor_of(axis.size),
                       divisor_of(axis.outputs),
                       divisor_of(axis.taps),
                       divisor_of(axis.stride),
                       divisor_of(axis.dilation),
                       divisor_of(taps),
                       (int32_t)axis.padding,
                       pixel_bytes,
                       window_bytes,
                       tap_bytes,
                       repeats ? taps * tap_bytes - windows * window_bytes : 0};
}

static PatchArgs args_for(const Patches *job) {
    PatchArgs args = {.images = {NULL, job->images.outer, job->images.channel},
                      .columns = {NULL, job->image_bytes, job->row_bytes},
                      .item_bytes = job->item_bytes,
                      .type = job->type};
    int64_t window_bytes = job->window_bytes;
    for (int axis = WIDTH; axis >= 0; axis--) {
        args.axes[axis] = axis_for_kernel(job->axes[axis], job->images.along[axis], window_bytes,
                                          args.columns.channel_bytes);
        window_bytes *= job->axes[axis].outputs;
        args.columns.channel_bytes *= job->axes[axis].taps;
    }
    return args;
}

// Each launch takes as many channels, and then images, as a kernel's index holds.
static bool launch_parts(const Patches *job, const Queue *queue, Error *error) {
    const int64_t planes = larger(smaller(INT32_MAX, queue->device.reach) / plane_threads(job), 1);
    const int64_t channels = smaller(job->channels, smaller(planes, 1 << 27) * PATCH_CHANNELS),
                  images = planes / ceil_div(channels, PATCH_CHANNELS);
    PatchArgs args = args_for(job);
    for (int64_t image = 0; image < job->batch; image += images) {
        for (int64_t channel = 0; channel < job->channels; channel += channels) {
            args.images.data =
                job->images.data + image * args.images.image_bytes + channel * args.images.channel_bytes;
            args.columns.data =
                job->columns + image * args.columns.image_bytes + channel * args.columns.channel_bytes;
            args.channels = (int32_t)smaller(channels, job->channels - channel);
            args.channel_blocks = divisor_of(ceil_div(args.channels, PATCH_CHANNELS));
            args.threads = (int32_t)(smaller(images, job->batch - image) * args.channel_blocks.value *
                                     plane_threads(job));
            args.workgroups = (int32_t)smaller(ceil_div(args.threads, LAYOUT_THREADS),
                                               smaller(queue->device.max_grid, MAX_GRID));
            const Launch launch = {.kernel = job->folds ? "layout_col2im" : "layout_im2col",
                                   .grid = {(unsigned)args.workgroups, 1},
                                   .threads = LAYOUT_THREADS,
                                   .args = &args,
                                   .args_bytes = sizeof args};
            if (!queue_launch(queue, &launch, error)) return false;
        }
    }
    return true;
}

bool patches_run(const Patches *job, LayoutPlan plan, const Queue *queue, Error *error) {
    if (logs_plans(queue)) log_once(patches_plan_text(job, &queue->device, plan).chars);
    if (!job->batch) return true;
    if (is_on_cpu(queue)) return cpu_patches(job, plan.cpu, error);
    return launch_parts(job, queue, error) && finish_queue(queue, error);
}
