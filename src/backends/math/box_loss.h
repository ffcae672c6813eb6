// The direction in which darknet's iou, giou, diou and ciou losses move a predicted box.
//
// These are not the true derivatives: the overlap's slope by size is doubled, diou's enclosing-box term has the wrong
// sign for the centre, and ciou's aspect term lacks a factor. Every published iou_normalizer was tuned on them.
#pragma once

#include "backends/math/box.h"

// An extent along one axis, and its slopes by the prediction's centre and size.
typedef struct {
    float length, by_centre, by_size;
} Extent;

// `low` and `high` say which of the extent's ends are the prediction's.
SHARED Extent extent_of(float length, bool low, bool high) {
    Extent extent = {length, (float)high - (float)low, ((float)high + (float)low) / 2};
    return extent;
}

typedef struct {
    Extent shared, enclosing;
    float size, distance; // the prediction's size, and the way from its centre to the truth's
} BoxAxis;

SHARED BoxAxis box_axis(float centre, float size, float true_centre, float true_size) {
    float low = centre - size / 2, high = centre + size / 2;
    float true_low = true_centre - true_size / 2, true_high = true_centre + true_size / 2;
    BoxAxis axis = {
        extent_of(shared_extent(centre, size, true_centre, true_size), (low > true_low), (high < true_high)),
        extent_of(enclosing_extent(centre, size, true_centre, true_size), (low < true_low), (high > true_high)), size,
        true_centre - centre};
    return axis;
}

typedef struct {
    float centre, size;
} AxisAscent;

// `both` and `either` are the areas of the intersection and the union.
SHARED AxisAscent axis_ascent(BoxLoss kind, BoxAxis along, BoxAxis across, float both, float either) {
    float breadth = both > 0 ? across.shared.length : 0;
    float both_by_centre = along.shared.by_centre * breadth, both_by_size = along.shared.by_size * breadth;
    float either_by_centre = -both_by_centre, either_by_size = across.size - both_by_size;
    float iou = both / either;
    AxisAscent ascent = {(both_by_centre - iou * either_by_centre) / either,
                         2 * (both_by_size - iou * either_by_size) / either};

    float length = along.enclosing.length, other = across.enclosing.length;
    if (kind == BOX_LOSS_GIOU) {
        float area = length * other, filled = either / area;
        ascent.centre += (either_by_centre - filled * along.enclosing.by_centre * other) / area;
        ascent.size += 2 * (either_by_size - filled * along.enclosing.by_size * other) / area;
    } else if (kind == BOX_LOSS_DIOU || kind == BOX_LOSS_CIOU) {
        float diagonal = length * length + other * other;
        float separation = (along.distance * along.distance + across.distance * across.distance) / diagonal;
        ascent.centre += 2 * (along.distance - separation * length * along.enclosing.by_centre) / diagonal;
        ascent.size += 2 * separation * length * along.enclosing.by_size / diagonal;
    }
    return ascent;
}

// In fractions of the image. Boxes that do not meet have an intersection of 0; darknet multiplies their two gaps.
// Degenerate boxes give parts that are not finite, which the caller drops.
SHARED Box box_ascent(BoxLoss kind, Box predicted, Box truth) {
    BoxAxis x = box_axis(predicted.x, predicted.w, truth.x, truth.w);
    BoxAxis y = box_axis(predicted.y, predicted.h, truth.y, truth.h);
    float both = box_intersection(predicted, truth), either = predicted.w * predicted.h + truth.w * truth.h - both;
    AxisAscent along_x = axis_ascent(kind, x, y, both, either), along_y = axis_ascent(kind, y, x, both, either);
    Box ascent = {along_x.centre, along_y.centre, along_x.size, along_y.size};
    if (kind == BOX_LOSS_CIOU) {
        const float four_over_pi_squared = 0.40528473f;
        float turn = atanf(truth.w / truth.h) - atanf(predicted.w / predicted.h);
        float mismatch = four_over_pi_squared * turn * turn;
        float pull = 2 * four_over_pi_squared * turn * mismatch / (1 - both / either + mismatch + 1e-6f);
        ascent.w += pull * predicted.h;
        ascent.h -= pull * predicted.w;
    }
    return ascent;
}
