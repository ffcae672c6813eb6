#include "support/reference_heads.h"

#include <string.h>

enum { X, Y, W, H, OBJECTNESS, CLASSES };

typedef struct {
    double v[4];
} Rectangle;

// One image of the pass, and one of its predictions.
typedef struct {
    const ReferenceHead *pass;
    const Head *head;
    const Truth *truths;
    int image, truth_count;
    double overlap_loss, positives;
} Scene;

typedef struct {
    int row, column, anchor;
    const double *in;
    double *delta;
    Rectangle box;
    double offsets[2], objectness;
} Prediction;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static Rectangle rectangle(Box box) {
    return (Rectangle){{box.x, box.y, box.w, box.h}};
}

static double span(Rectangle a, Rectangle b, int axis, bool enclosing) {
    double a_low = a.v[axis] - a.v[axis + W] / 2, a_high = a_low + a.v[axis + W];
    double b_low = b.v[axis] - b.v[axis + W] / 2, b_high = b_low + b.v[axis + W];
    return enclosing ? fmax(a_high, b_high) - fmin(a_low, b_low) : fmax(0, fmin(a_high, b_high) - fmax(a_low, b_low));
}

static double union_of(Rectangle a, Rectangle b) {
    return a.v[W] * a.v[H] + b.v[W] * b.v[H] - span(a, b, X, false) * span(a, b, Y, false);
}

static double iou(Rectangle a, Rectangle b) {
    return span(a, b, X, false) * span(a, b, Y, false) / union_of(a, b);
}

static double giou(Rectangle a, Rectangle b) {
    return iou(a, b) - 1 + union_of(a, b) / (span(a, b, X, true) * span(a, b, Y, true));
}

static double diagonal(Rectangle a, Rectangle b) {
    return pow(span(a, b, X, true), 2) + pow(span(a, b, Y, true), 2);
}

static double slope(double (*function)(Rectangle, Rectangle), Rectangle predicted, Rectangle truth, int part) {
    const double step = 1e-8;
    Rectangle above = predicted, below = predicted;
    above.v[part] += step;
    below.v[part] -= step;
    return (function(above, truth) - function(below, truth)) / (2 * step);
}

static double ascent(BoxLoss kind, Rectangle p, Rectangle t, int part) {
    double g = slope(kind == BOX_LOSS_GIOU ? giou : iou, p, t, part) * (part < W ? 1 : 2);
    if (kind == BOX_LOSS_DIOU || kind == BOX_LOSS_CIOU) {
        double s = pow(t.v[X] - p.v[X], 2) + pow(t.v[Y] - p.v[Y], 2), d = diagonal(p, t);
        double widening = s * slope(diagonal, p, t, part);
        g += (part < W ? 2 * (t.v[part] - p.v[part]) * d - widening : widening) / (d * d);
    }
    if (kind == BOX_LOSS_CIOU && part >= W) {
        double q = atan(t.v[W] / t.v[H]) - atan(p.v[W] / p.v[H]), v = 4 * q * q / (M_PI * M_PI);
        double alpha = v / (1 - iou(p, t) + v + 1e-6);
        g += 8 * alpha * q * (part == W ? p.v[H] : -p.v[W]) / (M_PI * M_PI);
    }
    return g;
}

static Rectangle anchor_shape(const Scene *scene, int anchor) {
    const ReferenceHead *pass = scene->pass;
    double width = scene->head->kind == HEAD_REGION ? pass->width : pass->network_width;
    double height = scene->head->kind == HEAD_REGION ? pass->height : pass->network_height;
    return (Rectangle){{0, 0, scene->head->anchors[anchor][0] / width, scene->head->anchors[anchor][1] / height}};
}

static Prediction predict(const Scene *scene, int row, int column, int slot) {
    const ReferenceHead *pass = scene->pass;
    const Head *head = scene->head;
    size_t cell = ((size_t)scene->image * pass->height + row) * pass->width + column;
    size_t start = (cell * head->mask_count + slot) * (CLASSES + head->classes);
    Prediction p = {.row = row, .column = column, .anchor = head->mask[slot]};
    p.in = pass->input + start;
    p.delta = pass->delta + start;
    p.box = anchor_shape(scene, p.anchor);
    double s = head->kind == HEAD_REGION ? 1 : head->scale_x_y;
    for (int axis = X; axis <= Y; axis++) {
        p.offsets[axis] = s * (head->new_coords ? p.in[axis] : sigmoid(p.in[axis])) - (s - 1) / 2;
        p.box.v[axis] = axis == X ? (column + p.offsets[X]) / pass->width : (row + p.offsets[Y]) / pass->height;
        p.box.v[axis + W] *= head->new_coords ? 4 * pow(p.in[axis + W], 2) : exp(p.in[axis + W]);
    }
    p.objectness = head->new_coords ? p.in[OBJECTNESS] : sigmoid(p.in[OBJECTNESS]);
    return p;
}

static double probability(const Head *head, const Prediction *p, int label) {
    double value = p->in[CLASSES + label], total = 0;
    if (head->kind != HEAD_REGION)
        return head->new_coords ? value : sigmoid(value);
    for (int other = 0; other < head->classes; other++)
        total += exp(p->in[CLASSES + other]);
    return head->softmax ? exp(value) / total : value;
}

static double squared_error_step(const Scene *scene, const Prediction *p, Rectangle truth, int part) {
    if (part == X)
        return truth.v[X] * scene->pass->width - p->column - p->offsets[X];
    if (part == Y)
        return truth.v[Y] * scene->pass->height - p->row - p->offsets[Y];
    double multiple = truth.v[part] / anchor_shape(scene, p->anchor).v[part];
    return (scene->head->new_coords ? sqrt(multiple / 4) : log(multiple)) - p->in[part];
}

static void yolo_positive(const Scene *scene, const Prediction *p, const Truth *truth) {
    const Head *head = scene->head;
    Rectangle t = rectangle(truth->box);
    if (!head->objectness_smooth || p->delta[OBJECTNESS] == 0)
        p->delta[OBJECTNESS] = head->obj_normalizer * (1 - p->objectness);
    bool taken = p->delta[CLASSES + truth->label] != 0;
    for (int label = 0; label < head->classes; label++) {
        double target = (label == truth->label) * (1.0 - head->label_smooth_eps) + head->label_smooth_eps / 2.0;
        if (!taken || label == truth->label)
            p->delta[CLASSES + label] = target - probability(head, p, label);
    }
    for (int part = X; part <= H; part++) {
        if (head->iou_loss == BOX_LOSS_MSE) {
            p->delta[part] += head->iou_normalizer * (2 - t.v[W] * t.v[H]) * squared_error_step(scene, p, t, part);
            continue;
        }
        double step = head->iou_normalizer * ascent(head->iou_loss, p->box, t, part);
        step *= part >= W && !head->new_coords ? exp(p->in[part]) : 1;
        p->delta[part] += fmax(-head->max_delta, fmin(head->max_delta, step));
    }
}

static void region_box(const Scene *scene, const Prediction *p, Rectangle truth, double scale) {
    for (int part = X; part <= H; part++) {
        double logistic_slope = part < W ? p->offsets[part] * (1 - p->offsets[part]) : 1;
        p->delta[part] = scale * squared_error_step(scene, p, truth, part) * logistic_slope;
    }
}

static void region_positive(const Scene *scene, const Prediction *p, const Truth *truth) {
    const Head *head = scene->head;
    region_box(scene, p, rectangle(truth->box), head->coord_scale);
    double target = head->rescore ? iou(p->box, rectangle(truth->box)) : 1, o = p->objectness;
    p->delta[OBJECTNESS] = head->object_scale * (target - o) * o * (1 - o);
    for (int label = 0; label < head->classes; label++)
        p->delta[CLASSES + label] = head->class_scale * ((label == truth->label) - probability(head, p, label));
}

static void background(const Scene *scene, const Prediction *p) {
    const Head *head = scene->head;
    const Truth *nearest = NULL;
    double best = 0, top_class = 0, o = p->objectness;
    for (int i = 0; i < scene->truth_count; i++)
        if (iou(p->box, rectangle(scene->truths[i].box)) > best) {
            nearest = &scene->truths[i];
            best = iou(p->box, rectangle(nearest->box));
        }
    if (head->kind == HEAD_REGION) {
        p->delta[OBJECTNESS] = best > head->ignore_thresh ? 0 : -head->noobject_scale * o * o * (1 - o);
        Rectangle prior = anchor_shape(scene, p->anchor);
        prior.v[X] = (p->column + 0.5) / scene->pass->width;
        prior.v[Y] = (p->row + 0.5) / scene->pass->height;
        if (scene->pass->first_sample + scene->image < 12800)
            region_box(scene, p, prior, 0.01);
        return;
    }
    for (int label = 0; label < head->classes; label++)
        top_class = fmax(top_class, probability(head, p, label));
    p->delta[OBJECTNESS] = -head->obj_normalizer * o;
    if (best > head->ignore_thresh && top_class > 0.25)
        p->delta[OBJECTNESS] = head->objectness_smooth ? head->obj_normalizer * (best - o) : 0;
    if (nearest && best > head->truth_thresh)
        yolo_positive(scene, p, nearest);
}

static void place_truth(Scene *scene, const Truth *truth) {
    const Head *head = scene->head;
    int row = (int)(truth->box.y * (double)scene->pass->height);
    int column = (int)(truth->box.x * (double)scene->pass->width), best = 0;
    double fits[MAX_ANCHORS] = {0};
    for (int anchor = 0; anchor < head->anchor_count; anchor++) {
        bool predicted = head->kind == HEAD_REGION && !head->bias_match;
        Rectangle shape = predicted ? predict(scene, row, column, anchor).box : anchor_shape(scene, anchor);
        shape.v[X] = shape.v[Y] = 0;
        fits[anchor] = iou(shape, (Rectangle){{0, 0, truth->box.w, truth->box.h}});
        best = fits[anchor] > fits[best] ? anchor : best;
    }
    for (int slot = 0; slot < head->mask_count; slot++) {
        Prediction p = predict(scene, row, column, slot);
        if (head->kind == HEAD_REGION && p.anchor == best)
            region_positive(scene, &p, truth);
        if (head->kind != HEAD_REGION && (p.anchor == best || fits[p.anchor] > head->iou_thresh)) {
            yolo_positive(scene, &p, truth);
            scene->overlap_loss += 1 - (head->iou_loss == BOX_LOSS_GIOU ? giou : iou)(p.box, rectangle(truth->box));
            scene->positives++;
        }
    }
}

// Shares out the box deltas of slots with several classes, and returns the squares that the logged loss counts.
static double finish(const Head *head, double *delta, size_t slots) {
    double squares = 0;
    for (size_t i = 0; i < slots; i++, delta += CLASSES + head->classes) {
        int wanted = 0;
        for (int label = 0; label < head->classes; label++)
            wanted += delta[CLASSES + label] > 0;
        for (int part = X; part <= H; part++)
            delta[part] /= head->kind != HEAD_REGION && head->iou_thresh < 1 && wanted > 0 ? wanted : 1;
        int first = head->kind == HEAD_REGION || head->iou_loss == BOX_LOSS_MSE ? X : OBJECTNESS;
        for (int part = first; part < CLASSES + head->classes; part++)
            squares += delta[part] * delta[part];
    }
    return squares;
}

double reference_head_delta(const ReferenceHead *pass) {
    const Head *head = pass->head;
    size_t slots = (size_t)pass->images * pass->height * pass->width * head->mask_count;
    memset(pass->delta, 0, slots * (CLASSES + head->classes) * sizeof *pass->delta);
    Scene scene = {.pass = pass, .head = head};
    for (scene.image = 0; scene.image < pass->images; scene.image++) {
        scene.truths = pass->truths + (size_t)scene.image * pass->max_truths;
        scene.truth_count = pass->truth_counts[scene.image];
        for (int cell = 0; cell < pass->height * pass->width; cell++)
            for (int slot = 0; slot < head->mask_count; slot++) {
                Prediction p = predict(&scene, cell / pass->width, cell % pass->width, slot);
                background(&scene, &p);
            }
        for (int i = 0; i < scene.truth_count; i++)
            place_truth(&scene, &scene.truths[i]);
    }
    double squares = finish(head, pass->delta, slots);
    if (head->kind == HEAD_REGION || head->iou_loss == BOX_LOSS_MSE)
        return squares;
    return head->obj_normalizer * squares + head->iou_normalizer * scene.overlap_loss / fmax(1, scene.positives);
}
