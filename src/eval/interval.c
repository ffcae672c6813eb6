#include "eval/interval.h"

#include <math.h>

static const double Z = 1.959964;

// Wilson's.
void share_interval(double share, double trials, double interval[2]) {
    double centre = share * trials + Z * Z / 2, reach = Z * sqrt(share * (1 - share) * trials + Z * Z / 4);
    interval[0] = fmax(fmin((centre - reach) / (trials + Z * Z), share), 0);
    interval[1] = fmin(fmax((centre + reach) / (trials + Z * Z), share), 1);
}

static double mean_of(const Jackknife *scores) {
    double mean = 0;
    for (int i = 0; i < scores->groups; i++)
        mean += scores->without[i] / scores->groups;
    return mean;
}

// Average precision takes the peaks of its curve, so it is too high on few boxes. The groups show by how much.
static double bias_of(const Jackknife *scores) {
    return (scores->groups - 1) * (mean_of(scores) - scores->whole);
}

// Half the width. Student's factor, by Fisher's expansion, allows for a variance that comes from few groups.
static double reach_of(const Jackknife *scores) {
    double mean = mean_of(scores), squares = 0, freedom = scores->groups - 1;
    for (int i = 0; i < scores->groups; i++)
        squares += pow(scores->without[i] - mean, 2);
    double factor = Z + 2.372 / freedom + 2.822 / pow(freedom, 2) + 2.556 / pow(freedom, 3);
    return freedom > 0 ? factor * sqrt(squares * freedom / scores->groups) : INFINITY;
}

// The score is taken for a share of as many trials as would give its variance, as Korn and Graubard do for surveys.
// So the interval stays between 0 and 1, and a perfect score on a few boxes is not certain.
void jackknife_interval(const Jackknife *scores, double interval[2]) {
    double share = scores->whole, trials = share * (1 - share) / pow(reach_of(scores) / Z, 2);
    share_interval(share,
                   share > 0 && share < 1 && isfinite(trials) ? fmin(trials, (double)scores->truths)
                                                              : (double)scores->truths,
                   interval);
    interval[0] = fmax(interval[0] - fmax(bias_of(scores), 0), 0);
}

static void around(double centre, double reach, double interval[2]) {
    interval[0] = fmax(centre - reach, -1);
    interval[1] = fmin(centre + reach, 1);
}

// Agresti and Min's, which adds half an image to each of the four outcomes.
void paired_share_interval(int64_t only_first, int64_t only_second, int64_t images, double interval[2]) {
    double count = (double)images + 2, gain = (double)(only_second - only_first);
    around(gain / count, Z * sqrt((double)(only_first + only_second + 1) - gain * gain / count) / count, interval);
}

void paired_jackknife_interval(const Jackknife *first, const Jackknife *second, double interval[2]) {
    Jackknife gains = {second->whole - first->whole, first->groups, {0}, first->truths};
    for (int i = 0; i < gains.groups; i++)
        gains.without[i] = second->without[i] - first->without[i];
    // As above, a box is added that each model alone finds. Two that agree on a few boxes may still differ.
    double bias = bias_of(&gains), reach = hypot(reach_of(&gains), Z * M_SQRT2 / fmax((double)gains.truths, 1));
    around(gains.whole - bias / 2, reach + fabs(bias) / 2, interval);
}
