#include "job/other_gpus.h"

#include "base/files.h"
#include "base/lines.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum { DISPLAY_CLASS = 0x03, ACCELERATOR_CLASS = 0x12, INTEL = 0x8086, AMD = 0x1002 };

static bool read_hexadecimal(void *value, char *line, int number) {
    (void)number;
    *(long *)value = strtol(line, NULL, 16);
    return true;
}

static long attribute(const char *folder, const char *name) {
    Path path;
    long value = 0;
    return path_format(&path, "%s/%s", folder, name) && read_lines(path.text, read_hexadecimal, &value) ? value : 0;
}

// In pci.ids a vendor's line is "8086  Name", and each of its devices follows as "\t9a49  Name".
static bool find_model(const char *root, const char *database, long vendor, long device, char *model, size_t capacity) {
    Path path;
    FILE *stream = path_format(&path, "%s%s", root, database) ? open_ordinary_file(path.text) : NULL;
    bool in_vendor = false, found = false;
    for (char line[512], *name; stream && !found && fgets(line, sizeof line, stream);) {
        long id = strtol(line, &name, 16);
        in_vendor = line[0] == '\t' || line[0] == '#' ? in_vendor : id == vendor;
        found = in_vendor && line[0] == '\t' && line[1] != '\t' && id == device;
        if (found)
            snprintf(model, capacity, "%s", trim(name));
    }
    if (stream)
        fclose(stream);
    return found;
}

static bool add_if_gpu(const char *root, const char *folder, Strings *names) {
    long kind = attribute(folder, "class") >> 16, vendor = attribute(folder, "vendor"),
         device = attribute(folder, "device");
    if (!(kind == DISPLAY_CLASS && vendor == INTEL) &&
        !((kind == DISPLAY_CLASS || kind == ACCELERATOR_CLASS) && vendor == AMD))
        return true;
    char model[128] = "GPU", name[192];
    if (!find_model(root, "/usr/share/misc/pci.ids", vendor, device, model, sizeof model))
        (void)find_model(root, "/usr/share/hwdata/pci.ids", vendor, device, model, sizeof model);
    snprintf(name, sizeof name, "%s %s (PCI %04lx:%04lx)", vendor == INTEL ? "Intel" : "AMD", model, vendor, device);
    return strings_add(names, name);
}

bool list_other_gpus(const char *root, Strings *names) {
    Path pattern;
    glob_t devices;
    if (!path_format(&pattern, "%s/sys/bus/pci/devices/*", root) || glob(pattern.text, 0, NULL, &devices) != 0)
        return true;
    bool ok = true;
    for (size_t i = 0; ok && i < devices.gl_pathc; i++)
        ok = add_if_gpu(root, devices.gl_pathv[i], names);
    globfree(&devices);
    return ok;
}
