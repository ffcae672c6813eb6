#include "support/op_cases.h"

#include "backends/math/random.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LAYERS = 96 };

typedef struct {
    OpCase *op_case;
    Random random;
    int variant;
    Shape shapes[MOST_LAYERS]; // of a tangled graph's layers
    int layer_count;
} Builder;

// Around the widths of AVX2 and AVX-512 vectors, and of blocks of them.
static const int WIDTHS[] = {1, 3, 7, 8, 9, 16, 17, 32, 63, 64, 65, 130};
static const char *const ACTIVATIONS[] = {"linear", "relu",      "leaky", "logistic", "swish", "mish", "relie",
                                          "tanh",   "hard_mish", "relu6", "hardtan",  "elu",   "selu", "gelu",
                                          "loggy",  "ramp",      "lhtan", "plse",     "stair"};

#define ADD(builder, ...) append_text((builder)->op_case->cfg, sizeof(builder)->op_case->cfg, __VA_ARGS__)

// One draw for each statement, since C does not fix the order of a call's arguments.
static int between(Builder *b, int least, int most) {
    return most > least ? least + (int)random_below(&b->random, (unsigned)(most - least) + 1ULL) : least;
}

static int any_width(Builder *b) {
    return WIDTHS[between(b, 0, COUNT_OF(WIDTHS) - 1)];
}

static const char *common_activation(Builder *b) {
    return ACTIVATIONS[between(b, 0, 5)];
}

static void net(Builder *b, int height, int width) {
    ADD(b, "[net]\nheight=%d\nwidth=%d\nchannels=%d\n", height, width, between(b, 0, 3) ? 3 : 1);
}

static void net_between(Builder *b, int least, int most) {
    int height = between(b, least, most);
    net(b, height, between(b, least, most));
}

static void conv(Builder *b, int filters, int size, const char *activation) {
    ADD(b, "[convolutional]\nfilters=%d\nsize=%d\npad=1\nactivation=%s\n", filters, size, activation);
}

// Gives the layer under test any number of channels, and a reason to compute its input's delta.
static void stem(Builder *b, int channels) {
    conv(b, channels, 3, "tanh");
}

static void random_epilogue(Builder *b) {
    ADD(b, "activation=%s\n", common_activation(b));
    ADD(b, "batch_normalize=%d\n", between(b, 0, 1));
}

static void maybe_pool(Builder *b) {
    ADD(b, "%s", between(b, 0, 2) ? "" : "[maxpool]\nsize=2\nstride=2\n");
}

// Both give every value before them a delta of its own. One needs a dense input, and the other takes padding or a
// slice.
static void tail(Builder *b) {
    if (between(b, 0, 1) && !b->op_case->growth) {
        ADD(b, "[connected]\noutput=5\nactivation=linear\n[softmax]\n");
    } else {
        conv(b, 5, 1, "elu");
        ADD(b, "[cost]\n");
    }
}

static void first_layers(Builder *b) {
    static const int sizes[] = {3, 3, 5, 7, 1, 11};
    net_between(b, 5, 21);
    ADD(b, "[convolutional]\nfilters=%d\nsize=%d\npad=1\n", any_width(b), sizes[b->variant % COUNT_OF(sizes)]);
    ADD(b, "stride=%d\n", b->variant % COUNT_OF(sizes) == 5 ? 4 : between(b, 1, 2));
    random_epilogue(b);
    maybe_pool(b);
    tail(b);
}

static void widths_at_size(Builder *b, int size) {
    net_between(b, 2, 11);
    stem(b, WIDTHS[b->variant % COUNT_OF(WIDTHS)]);
    int filters = WIDTHS[(b->variant * 5 + 2 + b->variant / COUNT_OF(WIDTHS) * 7) % COUNT_OF(WIDTHS)];
    ADD(b, "[convolutional]\nfilters=%d\nsize=%d\npad=1\n", filters, size);
    random_epilogue(b);
    maybe_pool(b);
    tail(b);
}

static void pointwise(Builder *b) {
    widths_at_size(b, 1);
}

static void three_by_three(Builder *b) {
    widths_at_size(b, 3);
}

// Several blocks of Winograd tiles, or of channels, with ragged edges.
static void large_three_by_three(Builder *b) {
    static const struct {
        int batch, height, width, channels, filters, padding;
    } rows[] = {{3, 45, 38, 16, 17, 1}, {2, 4, 4, 272, 130, 1}, {9, 14, 14, 32, 48, 1}, {1, 70, 67, 8, 16, 0},
                {5, 7, 7, 65, 144, 1},  {70, 3, 5, 9, 130, 1},  {2, 19, 22, 64, 64, 2}, {1, 2, 3, 520, 260, 1}};
    int row = b->variant % COUNT_OF(rows);
    b->op_case->batch = rows[row].batch;
    b->op_case->passes = 1;
    net(b, rows[row].height, rows[row].width);
    conv(b, rows[row].channels, 1, "tanh");
    ADD(b, "[convolutional]\nfilters=%d\nsize=3\npadding=%d\nactivation=leaky\nbatch_normalize=%d\n%s",
        rows[row].filters, rows[row].padding, row % 4 != 3, row % 2 ? "" : "[maxpool]\nsize=2\nstride=2\n");
    tail(b);
}

// Enough pixels for several tasks of the kernels that are not Winograd's.
static void large_others(Builder *b) {
    static const char *const layers[] = {
        "[convolutional]\nfilters=40\nsize=1\nbatch_normalize=1\nactivation=leaky\n",
        "[convolutional]\nfilters=40\nsize=3\nstride=2\npad=1\nbatch_normalize=1\nactivation=mish\n",
        "[convolutional]\nfilters=24\ngroups=24\nsize=3\npad=1\nbatch_normalize=1\nactivation=relu\n",
        "[maxpool]\nsize=3\nstride=2\n[batchnorm]\n[upsample]\n[dropout]\n[shortcut]\nfrom=0\nactivation=leaky\n"};
    b->op_case->batch = 3;
    b->op_case->passes = 1;
    net(b, 46, 52);
    conv(b, 24, 3, "leaky");
    ADD(b, "batch_normalize=1\n%s", layers[b->variant % COUNT_OF(layers)]);
    tail(b);
}

// Several blocks of pixels, filters and channels in the weights' deltas, with ragged edges.
static void wide_pointwise(Builder *b) {
    static const struct { int channels, filters, groups; } rows[] = {{301, 139, 1}, {150, 274, 2}, {594, 38, 2}};
    int row = b->variant % COUNT_OF(rows);
    b->op_case->batch = 3;
    b->op_case->passes = 1;
    net(b, 7, 9);
    conv(b, rows[row].channels, 1, "tanh");
    ADD(b, "[convolutional]\nfilters=%d\ngroups=%d\nsize=1\nactivation=tanh\n", rows[row].filters, rows[row].groups);
    tail(b);
}

static void any_window(Builder *b) {
    int size = between(b, 1, 5), dilation = between(b, 0, 2) ? 1 : between(b, 2, 3), groups = between(b, 0, 1) + 1;
    net_between(b, size, 13);
    stem(b, groups * between(b, 1, 18));
    ADD(b, "[convolutional]\nfilters=%d\ngroups=%d\nsize=%d\ndilation=%d\n", groups * between(b, 1, 18), groups, size,
        dilation);
    ADD(b, "padding=%d\n", between(b, 0, size));
    ADD(b, "stride=%d\n", between(b, 1, 3));
    if (b->variant % 3 == 0)
        ADD(b, "stride_x=%d\n", between(b, 1, 4));
    random_epilogue(b);
    maybe_pool(b);
    tail(b);
}

static void grouped(Builder *b) {
    static const int depths[] = {1, 2, 4, 8, 9, 16, 17};
    int groups = b->variant % 5 == 4 ? 32 : between(b, 2, 8);
    net_between(b, 3, 9);
    stem(b, groups * depths[b->variant % COUNT_OF(depths)]);
    ADD(b, "[convolutional]\nfilters=%d\ngroups=%d\npad=1\n", groups * depths[between(b, 0, 6)], groups);
    ADD(b, "size=%d\n", between(b, 0, 2) ? 3 : 1);
    ADD(b, "stride=%d\n", between(b, 0, 2) ? 1 : 2);
    random_epilogue(b);
    tail(b);
}

// As in ResNeXt: as many filters as channels, in groups of a few.
static void narrow_groups(Builder *b) {
    static const int sizes[] = {3, 3, 1, 5, 2};
    int groups = between(b, 2, 9), channels = groups * (2 << b->variant % 3),
        size = sizes[b->variant % COUNT_OF(sizes)];
    net_between(b, size, 21);
    stem(b, channels);
    ADD(b, "[convolutional]\nfilters=%d\ngroups=%d\nsize=%d\npad=1\n", channels, groups, size);
    ADD(b, "stride=%d\ndilation=%d\n", b->variant % 8 == 5 ? 3 : 1 + b->variant % 2, b->variant % 7 == 6 ? 2 : 1);
    random_epilogue(b);
    tail(b);
}

static void depthwise(Builder *b) {
    static const int sizes[] = {3, 5, 3, 2, 7};
    int channels = WIDTHS[(b->variant + 4) % COUNT_OF(WIDTHS)], size = sizes[b->variant % COUNT_OF(sizes)];
    net_between(b, size, 13);
    stem(b, channels);
    ADD(b, "[convolutional]\nfilters=%d\ngroups=%d\nsize=%d\npad=%d\n", channels, channels, size, between(b, 0, 3) > 0);
    ADD(b, "stride=%d\ndilation=%d\n", b->variant % 8 == 5 ? 3 : between(b, 1, 2), b->variant % 7 == 6 ? 2 : 1);
    random_epilogue(b);
    maybe_pool(b);
    tail(b);
}

// Each activation after a bias, after batch norm, under a fused pool, and after a sum and a product.
static void activations(Builder *b) {
    const char *name = ACTIVATIONS[(b->variant + 2) % COUNT_OF(ACTIVATIONS)];
    net_between(b, 5, 7);
    stem(b, 4);
    ADD(b, "[upsample]\nstride=1\nscale=%d\n", strcmp(name, "relu6") == 0 || strcmp(name, "plse") == 0 ? 9 : 2);
    conv(b, 9, 1, name);
    ADD(b, "[route]\nlayers=0\n");
    conv(b, 9, 1, name);
    ADD(b, "batch_normalize=1\n[route]\nlayers=0\n");
    conv(b, 9, 1, "linear");
    ADD(b, "[shortcut]\nfrom=2\nactivation=%s\n[route]\nlayers=0\n", name);
    conv(b, 9, 1, "linear");
    ADD(b, "[sam]\nfrom=6\nactivation=%s\n[route]\nlayers=4,7,10\n", name);
    conv(b, 9, 3, name);
    ADD(b, "batch_normalize=%d\n[maxpool]\nsize=2\nstride=2\n", b->variant % 2);
    tail(b);
}

static void pools(Builder *b) {
    int size = b->variant % 6 == 5 ? 13 : b->variant % 6 + 1;
    net_between(b, MIN(size, 5), 14);
    stem(b, any_width(b));
    ADD(b, "[maxpool]\nsize=%d\nstride=%d\n", size, between(b, 1, 3));
    if (size < 13 && between(b, 0, 1))
        ADD(b, "padding=%d\n", between(b, 0, 2 * (size - 1)));
    ADD(b, "%s", b->variant % 4 == 1 ? "[avgpool]\n" : "");
    tail(b);
}

static void connected(Builder *b) {
    b->op_case->batch = between(b, 6, 19);
    net_between(b, 1, 6);
    if (b->variant % 4 != 3)
        stem(b, any_width(b));
    for (int i = 0; i < 2; i++) {
        ADD(b, "[connected]\noutput=%d\n", MAX(3, any_width(b)));
        random_epilogue(b);
        ADD(b, "%s", between(b, 0, 1) ? "[dropout]\nprobability=.3\n" : "");
    }
    tail(b);
}

static void shortcuts(Builder *b) {
    static const char *const between_ends[] = {"", "[maxpool]\nsize=2\nstride=2\n", "[upsample]\n",
                                               "[maxpool]\nsize=3\nstride=3\n"};
    int channels = any_width(b), kind = b->variant % COUNT_OF(between_ends), odd = b->variant % 8 == 1;
    net(b, 6 + odd, 6 + 3 * odd);
    stem(b, channels);
    ADD(b, "%s", between_ends[kind]);
    conv(b, between(b, 0, 1) ? channels : any_width(b), 1, "tanh");
    ADD(b, "[shortcut]\nfrom=%s\nactivation=%s\n", b->variant % 3 == 1 ? "0,-1,0" : "0", common_activation(b));
    tail(b);
}

static void movers(Builder *b) {
    static const char *const layers[] = {
        "[batchnorm]\n",
        "[dropout]\nprobability=.4\n",
        "[upsample]\nstride=3\nscale=.5\n",
        "[reorg]\nstride=2\n",
        "[crop]\ncrop_height=3\ncrop_width=4\nflip=1\n",
        "[avgpool]\n[convolutional]\nfilters=36\n[scale_channels]\nfrom=0\n",
        "[convolutional]\nfilters=1\n[scale_channels]\nfrom=0\nscale_wh=1\nactivation=leaky\n",
        "[convolutional]\nfilters=36\n[sam]\nfrom=0\n",
        "[route]\nlayers=0,0\ngroups=4\ngroup_id=1\n",
        "[route]\nlayers=0\ngroups=2\ngroup_id=1\n[convolutional]\nfilters=7\n[route]\nlayers=0,-1\n",
        "[crop]\ncrop_height=5\ncrop_width=6\nnoadjust=1\n",
        "[reorg]\nstride=3\n",
        "[sam]\nfrom=-1\n[upsample]\n"};
    net(b, 6, 12);
    stem(b, 36);
    ADD(b, "%s", layers[b->variant % COUNT_OF(layers)]);
    tail(b);
}

// Layers that have only the input before them, and so no delta to give.
static void after_the_input(Builder *b) {
    static const char *const layers[] = {"[batchnorm]\n", "[crop]\ncrop_height=5\ncrop_width=4\nflip=1\n",
                                         "[dropout]\n", "[maxpool]\nsize=2\nstride=2\n", "[upsample]\n"};
    net(b, 7, 9);
    ADD(b, "%s", layers[b->variant % COUNT_OF(layers)]);
    conv(b, 6, 3, "leaky");
    ADD(b, "[shortcut]\nfrom=0\n[route]\nlayers=0,-1\n");
    tail(b);
}

// A new layer starts here. Each of these is tried in every place that changes what its kernels must do.
static const char *const PLACED_LAYERS[] = {"[batchnorm]\n", "[dropout]\n"};
enum { INPUT_HAS_NO_DELTA, DELTA_IS_STORED, DELTA_IS_ADDED, PLACES };

static void places(Builder *b) {
    int place = b->variant % PLACES;
    b->op_case->passes = 2; // The first stores the parameters' deltas, and the second adds to them.
    net(b, 6, 12);
    if (place != INPUT_HAS_NO_DELTA)
        stem(b, 11);
    ADD(b, "%s", PLACED_LAYERS[b->variant / PLACES % COUNT_OF(PLACED_LAYERS)]);
    if (place == DELTA_IS_ADDED)
        ADD(b, "[shortcut]\nfrom=0\n");
    tail(b);
}

static void class_losses(Builder *b) {
    static const char *const heads[] = {"[softmax]\n",
                                        "[cost]\nscale=.5\n",
                                        "[softmax]\ngroups=3\ntemperature=2\n",
                                        "[avgpool]\n[softmax]\n[cost]\nscale=2\n",
                                        "[connected]\noutput=1000\nactivation=linear\n[softmax]\n",
                                        "[connected]\noutput=2\nactivation=logistic\n[cost]\n"};
    net_between(b, 1, 4);
    ADD(b, "label_smooth_eps=%s\n", between(b, 0, 1) ? ".1" : "0");
    conv(b, 3 * between(b, 1, 7), 3, "linear");
    ADD(b, "%s", heads[b->variant % COUNT_OF(heads)]);
}

static void yolo(Builder *b, const char *mask, int classes) {
    static const char *const losses[] = {"ciou", "mse", "giou", "diou", "iou"};
    bool new_coords = b->variant % 3 == 2;
    conv(b, 2 * (classes + 5), 1, new_coords ? "logistic" : "linear");
    ADD(b, "[yolo]\nclasses=%d\nnum=4\nmask=%s\nanchors=3,4,6,5,8,11,13,9\nignore_thresh=.4\niou_loss=%s\n", classes,
        mask, losses[b->variant % COUNT_OF(losses)]);
    ADD(b, "new_coords=%d\nscale_x_y=%s\n", new_coords, new_coords ? "2" : "1.1");
    ADD(b, "%s", between(b, 0, 1) ? "iou_thresh=.213\nmax_delta=2\nobj_normalizer=.6\n" : "");
    ADD(b, "%s", between(b, 0, 2) ? "" : "truth_thresh=.5\nobjectness_smooth=1\nlabel_smooth_eps=.1\n");
}

static void detectors(Builder *b) {
    int classes = b->variant % 7 == 6 ? 80 : between(b, 1, 4);
    b->op_case->growth = 4 * (b->variant % 2);
    net(b, 16, 20);
    ADD(b, "[convolutional]\nfilters=8\nsize=3\nstride=2\npad=1\nbatch_normalize=1\nactivation=leaky\n");
    ADD(b, "[maxpool]\nsize=2\nstride=2\n");
    if (b->variant % 4 == 1) {
        conv(b, 2 * (classes + 5), 1, "linear");
        ADD(b, "[region]\nclasses=%d\nnum=2\nanchors=.8,1.1,2.3,1.7\nthresh=.4\nobject_scale=5\n", classes);
        ADD(b, "softmax=%d\nbias_match=%d\nrescore=%d\n", b->variant != 5, b->variant != 9, b->variant != 5);
        return;
    }
    yolo(b, "2,3", classes);
    ADD(b, "[route]\nlayers=1\n[upsample]\n[route]\nlayers=-1,0\n");
    yolo(b, "0,1", classes);
}

static void updates(Builder *b) {
    static const char *const keys[] = {"learning_rate=.25\n", "stopbackward=1\n", ""};
    b->op_case->optimiser = b->variant % 2 == 0 ? OPTIMISER_ADAM : OPTIMISER_SGD;
    b->op_case->average = b->variant % 4 < 2;
    b->op_case->passes = b->variant % 4 + 1;
    net(b, 6, 5);
    for (int i = 0; i < 3; i++) {
        conv(b, 9, 3, "leaky");
        ADD(b, "batch_normalize=%d\n%s", i != 1, i == b->variant / 3 % 3 ? keys[b->variant % 3] : "");
    }
    ADD(b, "[shortcut]\nfrom=0\n");
    tail(b);
}

// The two inputs of a sum or a product are slices of one route that overlap, but start at different channels.
static void overlaps(Builder *b) {
    static const char *const layers[] = {
        "[route]\nlayers=0,1\n[shortcut]\nfrom=1\n",
        "[route]\nlayers=0,1\n[route]\nlayers=1\n[shortcut]\nfrom=2\nactivation=leaky\n",
        "[route]\nlayers=1\ngroups=3\ngroup_id=1\n[route]\nlayers=1\n[shortcut]\nfrom=2\n",
        "[route]\nlayers=0,1\n[route]\nlayers=2\ngroups=2\n[sam]\nfrom=-1\n[route]\nlayers=1\n[shortcut]\nfrom=3,4\n",
        "[route]\nlayers=0,1\n[convolutional]\nfilters=16\n[route]\nlayers=1,3\n[sam]\nfrom=2\n"};
    net(b, 4, 5);
    stem(b, 16);
    stem(b, 48);
    ADD(b, "%s", layers[b->variant % COUNT_OF(layers)]);
    tail(b);
}

// An earlier layer of this height; with `channels` above 0, of that many channels too. There must be one.
static int earlier_layer(Builder *b, int height, int channels) {
    for (;;) {
        int layer = between(b, 0, b->layer_count - 1);
        if (b->shapes[layer].h == height && (!channels || b->shapes[layer].c == channels))
            return layer;
    }
}

static Shape tangled_route(Builder *b, int first, int others) {
    Shape out = b->shapes[first];
    bool even = out.c % 2 == 0;
    ADD(b, "[route]\nlayers=%d", first);
    for (int i = 0; i < others && out.c < 40; i++) {
        int layer = earlier_layer(b, out.h, 0);
        ADD(b, ",%d", layer);
        out.c += b->shapes[layer].c;
        even &= b->shapes[layer].c % 2 == 0;
    }
    int groups = even ? between(b, 1, 2) : 1;
    ADD(b, "\ngroups=%d\ngroup_id=%d\n", groups, between(b, 0, groups - 1));
    out.c /= groups;
    return out;
}

static Shape tangled_layer(Builder *b, Shape in) {
    static const int widths[] = {2, 3, 4, 8, 8, 16, 16, 18};
    int choice = between(b, 0, 15), other = between(b, 0, b->layer_count - 1);
    // A chain of logistics or a dead relu makes a nearly constant channel, whose batch norm is all rounding.
    const char *activation = ACTIVATIONS[2 * between(b, 0, 2)];
    if (choice < 4)
        return tangled_route(b, other, between(b, 0, 3));
    if (choice < 7) {
        ADD(b, "[shortcut]\nactivation=%s\nfrom=%d", activation, other);
        ADD(b, choice == 6 ? ",%d\n" : "\n", earlier_layer(b, in.h, 0));
    } else if (choice == 7 && in.h > 2) {
        ADD(b, "[maxpool]\nsize=2\nstride=2\n");
        return (Shape){in.h / 2, in.w / 2, in.c};
    } else if (choice == 8 && in.h < 8) {
        ADD(b, "[upsample]\n");
        return (Shape){in.h * 2, in.w * 2, in.c};
    } else if (choice == 9) {
        ADD(b, "[sam]\nactivation=tanh\nfrom=%d\n", earlier_layer(b, in.h, in.c));
    } else if (choice == 10) {
        static const char *const layers[] = {"[dropout]\n", "[batchnorm]\n", "[maxpool]\nsize=3\nstride=1\n"};
        ADD(b, "%s", layers[between(b, 0, 2)]);
    } else {
        bool own_channels = choice == 11;
        int filters = own_channels ? in.c : widths[between(b, 0, COUNT_OF(widths) - 1)];
        ADD(b, "[convolutional]\npad=1\nfilters=%d\ngroups=%d\nsize=%d\n", filters, own_channels ? in.c : 1,
            choice < 14 ? 3 : 1);
        ADD(b, "activation=%s\n", activation);
        ADD(b, "batch_normalize=%d\n", between(b, 0, 1));
        in.c = filters;
    }
    return in;
}

// Shared, repeated, nested and unused branches try the planner's slices, its store and add marks and its arena.
static void tangles(Builder *b) {
    b->op_case->growth = b->variant % 5 == 4 ? 4 : 0;
    net(b, 8, 4);
    stem(b, 8);
    b->shapes[b->layer_count++] = (Shape){8, 4, 8};
    int count = between(b, 5, 20), frozen = b->variant % 6 == 5 ? between(b, 1, count / 2) : -1;
    for (; b->layer_count < count; b->layer_count++) {
        b->shapes[b->layer_count] = tangled_layer(b, b->shapes[b->layer_count - 1]);
        ADD(b, "%s", b->layer_count == frozen ? "stopbackward=1\n" : "");
    }
    tangled_route(b, count - 1, 3);
    tail(b);
}

// Each logistic narrows its channels, until their means are about a hundred times their deviations. Ordinary channels
// stand beside them.
static void flat_channels(Builder *b) {
    b->op_case->fp32_only = true;
    b->op_case->passes = 1 + b->variant % 2;
    net(b, 9, 7);
    stem(b, 5);
    for (int i = 0; i < 3; i++)
        conv(b, b->variant % 3 ? 18 : 130, 1, "logistic");
    ADD(b, "stopbackward=1\n[route]\nlayers=0,-1\n[batchnorm]\n");
    maybe_pool(b);
    tail(b);
}

// Normalised 1x1 and depthwise layers in a row, where the CPU leaves each epilogue to the next layer. A second reader,
// a pool or a frozen layer breaks the chain.
static void chains(Builder *b) {
    static const char *const breaks[] = {
        "", "", "[shortcut]\nfrom=-2\n", "[route]\nlayers=-1\n", "stopbackward=1\n", "[maxpool]\nsize=2\nstride=2\n"};
    int channels = b->variant % 4 == 3 ? 2 * between(b, 2, 12) : any_width(b), members = b->variant % 4 == 3 ? 2 : 1;
    net_between(b, 9, channels > 32 ? 13 : 27);
    for (int layer = 0; layer < 5; layer++) {
        bool by_channel = layer == 1 || layer == 2 + b->variant % 2 * 2;
        int filters = layer == 3 && b->variant % 2 == 0 ? between(b, 4, 20) : channels;
        conv(b, filters, layer == 0 || by_channel ? 3 + 2 * (b->variant % 5 == layer) : 1,
             ACTIVATIONS[between(b, 0, 5) ? 2 * between(b, 0, 1) : 4]);
        ADD(b, "batch_normalize=%d\n", between(b, 0, 7) > 0);
        if (by_channel)
            ADD(b, "groups=%d\nstride=%d\n", channels / members, layer > 1 ? between(b, 1, 2) : 1);
        ADD(b, "%s", layer == 1 ? breaks[b->variant % COUNT_OF(breaks)] : "");
    }
    tail(b);
}

// A frozen 1x1 layer, which the depthwise layer after it computes in rows. Its input may be free to be written over.
static void expansions(Builder *b) {
    int members = b->variant % 5 == 4 ? 2 : 1, channels = members * (b->variant % 2 ? any_width(b) : between(b, 2, 44));
    int height = between(b, 3, 19);
    net(b, height, between(b, 12, 21));
    conv(b, between(b, 1, 20), 3, "linear");
    conv(b, channels, 1, ACTIVATIONS[b->variant % (COUNT_OF(ACTIVATIONS) - 1)]); // A stair would magnify rounding.
    ADD(b, "batch_normalize=%d\n", between(b, 0, 3) > 0);
    conv(b, channels, b->variant % 4 == 3 ? 7 : 3 + b->variant % 2 * 2,
         b->variant % 3 ? common_activation(b) : "relu6");
    ADD(b, "groups=%d\nstride=%d\nbatch_normalize=1\nstopbackward=1\n", channels / members, between(b, 1, 2));
    maybe_pool(b);
    tail(b);
}

// Large enough for Winograd to take them in pieces: by tiles and by panels, on joined sheets, and in groups.
static void large_windows(Builder *b) {
    static const struct {
        int batch, height, width, channels, filters, size, stride, padding, dilation, groups;
    } rows[] = {
        {2, 21, 18, 9, 17, 5, 1, 2, 1, 1},  {2, 47, 54, 40, 48, 3, 2, 1, 1, 1}, {7, 10, 11, 130, 66, 5, 2, 2, 1, 1},
        {3, 7, 7, 128, 72, 5, 1, 2, 1, 1},  {2, 23, 22, 24, 33, 3, 1, 1, 3, 1}, {4, 11, 12, 136, 40, 3, 1, 1, 2, 1},
        {2, 62, 71, 0, 40, 7, 2, 3, 1, 1},  {2, 71, 87, 0, 48, 11, 4, 0, 1, 1}, {3, 32, 31, 24, 40, 4, 2, 1, 1, 1},
        {2, 23, 15, 65, 64, 2, 1, 1, 1, 1}, {2, 16, 15, 32, 48, 5, 1, 2, 1, 2}, {2, 35, 46, 20, 24, 7, 3, 2, 1, 1},
        {1, 13, 18, 72, 20, 9, 1, 3, 1, 1}, {5, 16, 16, 33, 130, 5, 2, 2, 1, 1}};
    int row = b->variant % COUNT_OF(rows);
    b->op_case->batch = rows[row].batch;
    b->op_case->passes = 1 + (row % 5 == 0);
    ADD(b, "[net]\nheight=%d\nwidth=%d\nchannels=3\n", rows[row].height, rows[row].width);
    if (rows[row].channels)
        conv(b, rows[row].channels, 1, "tanh");
    ADD(b, "[convolutional]\nfilters=%d\nsize=%d\nstride=%d\npadding=%d\ndilation=%d\ngroups=%d\n", rows[row].filters,
        rows[row].size, rows[row].stride, rows[row].padding, rows[row].dilation, rows[row].groups);
    ADD(b, "activation=tanh\nbatch_normalize=%d\n", row % 4 != 3);
    if (rows[row].channels && b->variant % 2) // A second reader, so that the input's delta is added to.
        ADD(b, "[route]\nlayers=0\n[avgpool]\n[convolutional]\nfilters=%d\n[scale_channels]\nfrom=1\n",
            rows[row].filters);
    tail(b);
}

// Residual blocks. The CPU leaves one epilogue to Winograd's transforms, and the other to the shortcut. The rows have
// tasks by tiles and by rows of points, several blocks of tiles, joined sheets, and windows in pieces.
static void residual_blocks(Builder *b) {
    static const struct {
        int batch, height, width, channels, filters, size, stride, dilation;
    } rows[] = {{2, 9, 11, 9, 9, 3, 1, 1},    {3, 14, 13, 8, 24, 3, 1, 1},  {2, 30, 27, 72, 20, 3, 1, 1},
                {3, 15, 14, 80, 72, 3, 1, 1}, {6, 7, 7, 130, 64, 3, 1, 1},  {2, 48, 54, 40, 48, 3, 2, 1},
                {2, 21, 18, 16, 17, 5, 1, 1}, {2, 23, 22, 24, 33, 3, 1, 3}, {4, 16, 16, 96, 48, 3, 1, 1}};
    int row = b->variant % COUNT_OF(rows);
    b->op_case->batch = rows[row].batch;
    b->op_case->passes = 1 + b->variant % 2;
    b->op_case->fp32_only = true;
    ADD(b, "[net]\nheight=%d\nwidth=%d\nchannels=3\n", rows[row].height, rows[row].width);
    conv(b, 6, 1, "tanh");
    conv(b, rows[row].channels, 1, b->variant % 4 == 3 ? "relu" : "leaky");
    ADD(b, "batch_normalize=1\n[convolutional]\nfilters=%d\nsize=%d\nstride=%d\ndilation=%d\npad=1\n",
        rows[row].filters, rows[row].size, rows[row].stride, rows[row].dilation);
    ADD(b, "batch_normalize=1\nactivation=%s\n", b->variant % 3 ? "linear" : "leaky");
    ADD(b, "[shortcut]\nfrom=0\nactivation=%s\n", b->variant % 2 ? "linear" : "leaky");
    tail(b);
}

static const struct {
    const char *name;
    void (*build)(Builder *);
    int size, essentials; // the number of cases, and how many of the first ones are essential
} FAMILIES[] = {
    {"first layers", first_layers, 18, 2},
    {"1x1", pointwise, 24, 2},
    {"3x3", three_by_three, 24, 3},
    {"large 3x3", large_three_by_three, 8, 0},
    {"large others", large_others, 4, 0},
    {"wide 1x1", wide_pointwise, 3, 0},
    {"any window", any_window, 40, 4},
    {"grouped", grouped, 20, 2},
    {"depthwise", depthwise, 24, 2},
    {"activations", activations, COUNT_OF(ACTIVATIONS), 4},
    {"pools", pools, 18, 3},
    {"connected", connected, 12, 2},
    {"shortcuts", shortcuts, 16, 3},
    {"movers", movers, 13, 10},
    {"after the input", after_the_input, 5, 2},
    {"class losses", class_losses, 12, 4},
    {"detectors", detectors, 15, 3},
    {"updates", updates, 9, 2},
    {"overlaps", overlaps, 10, 2},
    {"tangles", tangles, 120, 6},
    {"flat channels", flat_channels, 6, 1},
    {"narrow groups", narrow_groups, 18, 0},
    {"chains", chains, 24, 1},
    {"large windows", large_windows, 14, 0},
    {"residual blocks", residual_blocks, 9, 0},
    {"places", places, COUNT_OF(PLACED_LAYERS) * PLACES, COUNT_OF(PLACED_LAYERS) * PLACES},
    {"expansions", expansions, 18, 0},
};

int op_family_count(void) {
    return COUNT_OF(FAMILIES);
}

const char *op_family_name(int family) {
    return FAMILIES[family].name;
}

int op_family_size(int family) {
    return FAMILIES[family].size;
}

void op_case_make(int family, int variant, OpCase *op_case) {
    Builder builder = {
        op_case, random_stream((uint64_t)family, RANDOM_SYNTHETIC, (uint64_t)variant), variant, {{0}}, 0};
    *op_case = (OpCase){.seed = builder.random.key, .essential = variant < FAMILIES[family].essentials};
    append_text(op_case->name, sizeof op_case->name, "%s %d", FAMILIES[family].name, variant);
    op_case->batch = between(&builder, 3, 5);
    op_case->passes = between(&builder, 0, 3) ? 1 : 2;
    FAMILIES[family].build(&builder);
}

Network *network_from_text(const char *cfg) {
    char path[] = P_tmpdir "/trainer-test-XXXXXX";
    int file = mkstemp(path);
    if (file < 0) {
        error_set("cannot make %s", path);
        return NULL;
    }
    bool written = write(file, cfg, strlen(cfg)) == (ssize_t)strlen(cfg) || fail("cannot write %s", path);
    close(file);
    Network *network = written ? network_read(path, NULL) : NULL;
    unlink(path);
    return network;
}
