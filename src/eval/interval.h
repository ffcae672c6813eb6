// 95% intervals of scores, and of the difference between two models' scores on the same images.
#pragma once

#include <stdint.h>

enum { MOST_IMAGE_GROUPS = 50 };

// A score of all images, and the same without each group of them in turn.
typedef struct {
    double whole;
    int groups;
    double without[MOST_IMAGE_GROUPS];
    int64_t truths; // that the whole score rests on
} Jackknife;

void share_interval(double share, double trials, double interval[2]);
void jackknife_interval(const Jackknife *scores, double interval[2]);

// Of the second score minus the first. The counts are of the images that only one of the two gets right.
void paired_share_interval(int64_t only_first, int64_t only_second, int64_t images, double interval[2]);
void paired_jackknife_interval(const Jackknife *first, const Jackknife *second, double interval[2]);
