/* Plane vectors, sampling, and the curve through a catheter's electrodes. */
#ifndef CATHEDGE_GEOMETRY_H
#define CATHEDGE_GEOMETRY_H

#include "records.h"

CE_FN float ce_min(float a, float b) { return a < b ? a : b; }
CE_FN float ce_max(float a, float b) { return a > b ? a : b; }
CE_FN float ce_clamp(float value, float low, float high) { return ce_min(ce_max(value, low), high); }

CE_FN ce_vec ce_xy(float x, float y) { ce_vec v = {x, y}; return v; }
CE_FN ce_vec ce_add(ce_vec a, ce_vec b) { return ce_xy(a.x + b.x, a.y + b.y); }
CE_FN ce_vec ce_sub(ce_vec a, ce_vec b) { return ce_xy(a.x - b.x, a.y - b.y); }
CE_FN ce_vec ce_times(ce_vec a, float k) { return ce_xy(a.x * k, a.y * k); }
CE_FN float ce_dot(ce_vec a, ce_vec b) { return a.x * b.x + a.y * b.y; }
CE_FN float ce_cross(ce_vec a, ce_vec b) { return a.x * b.y - a.y * b.x; }
CE_FN float ce_square(ce_vec a) { return ce_dot(a, a); }
CE_FN float ce_length(ce_vec a) { return sqrtf(ce_square(a)); }
CE_FN float ce_distance(ce_vec a, ce_vec b) { return ce_length(ce_sub(a, b)); }
CE_FN ce_vec ce_unit(ce_vec a) { return ce_times(a, 1.0f / sqrtf(ce_square(a) + 1e-6f)); }

/* Complex product: turns and scales a by b. */
CE_FN ce_vec ce_turn(ce_vec a, ce_vec b) { return ce_xy(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

/* The factor that turns `from` to the direction of `to`, times both lengths. */
CE_FN ce_vec ce_between(ce_vec from, ce_vec to) { return ce_xy(ce_dot(from, to), ce_cross(from, to)); }

/* Bilinear; the edge repeats outwards. */
CE_FN float ce_sample(const float *plane, int width, int height, float x, float y) {
    x = ce_clamp(x, 0.0f, width - 1.0f);
    y = ce_clamp(y, 0.0f, height - 1.0f);
    int column = (int)ce_min(x, width - 2.0f), row = (int)ce_min(y, height - 2.0f);
    const float *upper = plane + row * width + column, *lower = upper + width;
    float above = upper[0] + (upper[1] - upper[0]) * (x - column);
    float below = lower[0] + (lower[1] - lower[0]) * (x - column);
    return above + (below - above) * (y - row);
}

CE_FN int ce_in_view(const ce_window *w, ce_vec p) {
    int within = p.x >= w->left && p.x <= w->right && p.y >= w->top && p.y <= w->bottom;
    return within && ce_square(ce_sub(p, ce_xy(w->x, w->y))) <= w->radius * w->radius;
}

/* One channel of `planes` (the maps, or their reach) at a point; 0 outside the window. */
CE_FN float ce_probability(const ce_window *w, const float *planes, int channel, ce_vec p) {
    int width = w->width / 2, height = w->height / 2;
    if (!(p.x >= 0.0f && p.y >= 0.0f && p.x <= w->width - 1.0f && p.y <= w->height - 1.0f)) return 0.0f;
    return ce_sample(planes + channel * width * height, width, height, 0.5f * p.x - 0.25f, 0.5f * p.y - 0.25f);
}

/* The curve's unit tangent at electrode i, pointing away from the tip. */
CE_FN ce_vec ce_tangent(const ce_vec *points, int count, int i) {
    ce_vec before = ce_unit(ce_sub(points[i], points[i > 0 ? i - 1 : i]));
    ce_vec after = ce_unit(ce_sub(points[i + 1 < count ? i + 1 : i], points[i]));
    return ce_unit(ce_add(before, after));
}

/* The cubic from a to b with unit tangents at both, at t from 0 to 1. */
CE_FN ce_vec ce_hermite(ce_vec a, ce_vec leaving, ce_vec b, ce_vec arriving, float t) {
    float rest = 1.0f - t, reach = ce_distance(a, b) * t * rest;
    ce_vec bow = ce_sub(ce_times(leaving, reach * rest), ce_times(arriving, reach * t));
    return ce_add(ce_add(a, ce_times(ce_sub(b, a), t * t * (3.0f - 2.0f * t))), bow);
}

CE_FN float ce_distance_to_line(ce_vec p, ce_vec a, ce_vec b) {
    ce_vec chord = ce_sub(b, a);
    float t = ce_clamp(ce_dot(ce_sub(p, a), chord) / (ce_square(chord) + 1e-6f), 0.0f, 1.0f);
    return ce_distance(p, ce_add(a, ce_times(chord, t)));
}

#endif
