// Darknet's key=value syntax, in [sections] for a .cfg file and without them for a .data file.
//
// The getters return their fallback for a bad value and add the fault to the Config, so a reader asks for all its keys
// and checks once, with config_ok(), and the user sees every fault at once.
#pragma once

#include "base/error.h"

#include <stdint.h>

enum { MAX_SECTIONS = 4096, MAX_SECTION_KEYS = 256 };

typedef struct Config Config;
typedef struct Section Section;

// Without `sectioned`, the file's keys form section 0.
Config *config_read(const char *path, bool sectioned);
// The same for the text of a .cfg file. `name` is for messages.
Config *config_parse(const char *name, const char *text);
void config_free(Config *config);
const char *config_path(const Config *config);
int config_section_count(const Config *config);
Section *config_section(const Config *config, int index);

// False, with all the faults so far as the error, if there were any.
bool config_ok(const Config *config);
// Warns of each key that no getter asked for, with the nearest key that one did ask for.
void config_warn_unknown(const Config *config);

const char *section_name(const Section *section);          // in lower case
int section_line(const Section *section, const char *key); // the section's own where the key is NULL or absent
// Replaces or adds a key from "key=value". Messages about it name --set in place of a line.
bool section_override(Section *section, const char *assignment);

// The value that the file itself has, whatever has replaced it; or "".
const char *section_stated(const Section *section, const char *key);
// The text of a cfg that means the same, with the overrides and without one key; to be freed.
char *config_text(const Config *config, const char *left_out);

// Keys must be string literals, or live as long as the Config.
bool section_has(Section *section, const char *key);
const char *section_text(Section *section, const char *key, const char *fallback);
int section_int(Section *section, const char *key, int fallback, int least, int most);
float section_float(Section *section, const char *key, float fallback, float least, float most);
bool section_flag(Section *section, const char *key, bool fallback);
// The index of the value among `count` names, in any case.
int section_choice(Section *section, const char *key, int fallback, const char *const *names, int count);
// Lists with commas. Both return the count, which is 0 without the key.
int section_ints(Section *section, const char *key, int *values, int capacity);
int section_floats(Section *section, const char *key, float *values, int capacity);

// Refuses keys that would change the arithmetic and are not implemented. The list holds each key, then the one value
// that is accepted because it changes nothing, and ends with NULL.
void refuse_keys(Section *section, const char *const *refused);
#define REFUSE(...) ((const char *const[]){__VA_ARGS__, NULL})
// Accepts keys that change nothing here. The list ends with NULL.
void ignore_keys(Section *section, const char *const *keys);

// Both name the file and the line of `key`, or that of the section where the key is NULL or absent.
void section_fault(Section *section, const char *key, const char *format, ...) PRINTF_LIKE(3);
void section_warn(Section *section, const char *key, const char *format, ...) PRINTF_LIKE(3);

// The candidate that `word` is most likely a slip for, or NULL if none is near.
const char *nearest_word(const char *word, const char *const *candidates, int count);
