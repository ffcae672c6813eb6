// Changes the keys of a cfg, and keeps its order and its comments. Sections count from 0, which is [net].
//
// An edit that runs out of memory is remembered, so only editor_network() needs checking.
#pragma once

#include "model/network.h"

typedef struct {
    char *text;    // NULL once it is removed
    char *added;   // lines to write after it, or NULL
    int section;   // A comment belongs to the section of the line below it.
    bool detached; // An empty line comes before it.
} CfgLine;

// Starts as zeros.
typedef struct {
    CfgLine *lines;
    size_t count, capacity;
    int section_count, last_number;
    bool lacked_memory;
} CfgEditor;

// Reads `text`, or the file if that is NULL. The comments above [net] are dropped. Free it even after a failure.
bool editor_open(CfgEditor *editor, const char *path, const char *text);
void editor_free(CfgEditor *editor);

// Changes a key where it stands. A key that is absent is added at the end of its section; set that only once.
void editor_set(CfgEditor *editor, int section, const char *key, const char *format, ...) PRINTF_LIKE(4);
// Also removes the comment above the key.
void editor_remove(CfgEditor *editor, int section, const char *key);
// Adds lines at the end of a section.
void editor_append(CfgEditor *editor, int section, const char *format, ...) PRINTF_LIKE(3);

// The cfg as it now is, to be freed.
char *editor_text(const CfgEditor *editor);
Network *editor_network(const CfgEditor *editor, const char *name);
