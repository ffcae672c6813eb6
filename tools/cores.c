// Prints how many cores this process may use, by the program's own rules. make runs that many compilers at once.
#include "job/budget.h"

#include <stdio.h>

int main(void) {
    return printf("%d\n", grant()->threads) < 0;
}
