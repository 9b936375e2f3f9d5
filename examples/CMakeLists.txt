# A project of yours, on an installed rwflow:  cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(rwflow_examples C CXX)

find_package(rwflow 0.1 REQUIRED OPTIONAL_COMPONENTS ops)
add_executable(framework framework.cpp)
target_link_libraries(framework PRIVATE rwflow::rwflow)

add_executable(primes primes.c)
target_link_libraries(primes PRIVATE rwflow::rwflow_static)

if(rwflow_ops_FOUND)
  add_library(arrays_main OBJECT arrays.cpp)
  target_link_libraries(arrays_main PRIVATE rwflow::ops)
  add_executable(arrays $<TARGET_OBJECTS:arrays_main>)
  target_link_libraries(arrays PRIVATE rwflow::ops)
  add_executable(arrays_static $<TARGET_OBJECTS:arrays_main>)
  target_link_libraries(arrays_static PRIVATE rwflow::ops_static)
endif()
