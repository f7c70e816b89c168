/* What could be done to a model, what each would save and how much it would distort the outputs.
 * Each group of channels has levels, and for size so has each weight: its zeros and its bits.
 *
 * At a given price of cost in distortion, each takes the level with the least distortion plus price
 * times cost (a Lagrangian relaxation). So prices put all candidates on one ordered path. */
#ifndef SEARCH_MENU_H
#define SEARCH_MENU_H

#include "channels/channel_ranking.h"
#include "compress/search/search.h"
#include "compress/search/weight_levels.h"
#include "model/runtime_cost.h"

typedef enum menu_extent {
    WEIGHTS_ONLY,
    WITH_CHANNELS
} menu_extent;

typedef struct menu {
    const search *search;
    tn_model *model; /* Borrowed. */
    statistics *measured;
    sensitivity sensitivities;
    channel_ranking *channels; /* May be NULL. */
    struct group_levels *groups;
    size_t group_count;
    weight_levels *weights; /* None for speed. */
    size_t weight_count;
    runtime_cost runtime; /* Only for speed. */
    double fixed_cost;

    /* The choice at the last price. */
    double price, cost, distortion;
    size_t *counts;              /* For each group. */
    const weight_level **levels; /* For each weight. */
    region memory;
} menu;

/* Measures a float model, which must then stay as it is. Close the menu whatever the outcome. */
tn_status menu_open(menu *m, search *s, tn_model *model, menu_extent extent);
void menu_close(menu *m);

/* The cheapest choice within that distortion, or else the one that distorts least. */
void menu_choose_by_distortion(menu *m, double most);
/* The choice that distorts least within that cost, or else the cheapest. */
void menu_choose_by_cost(menu *m, double most);
/* The choice whose cost is nearest to that, by their ratio, though never above `most`. */
void menu_choose_near_cost(menu *m, double wanted, double most);

bool menu_removes_channels(const menu *m);
bool menu_makes_zeros(const menu *m);

#endif
