// Stands in for the header of the same name, which is PTX.
#pragma once

inline void prefetch(const void*) {}
