// What this package knows of mpi.h. A test compiles it against both families' real headers.
#pragma once

// F(name, parameters), in terms of the handle types that the including file defines.
#define MPI_FUNCTIONS(F)                                                                                   \
  F(Get_library_version, (char*, int*))                                                                    \
  F(Init_thread, (int*, char***, int, int*))                                                               \
  F(Finalize, (void))                                                                                      \
  F(Abort, (MPI_Comm, int))                                                                                \
  F(Comm_rank, (MPI_Comm, int*))                                                                           \
  F(Comm_size, (MPI_Comm, int*))                                                                           \
  F(Comm_set_errhandler, (MPI_Comm, MPI_Errhandler))                                                       \
  F(Error_string, (int, char*, int*))                                                                      \
  F(Comm_dup, (MPI_Comm, MPI_Comm*))                                                                       \
  F(Ibcast, (void*, int, MPI_Datatype, int, MPI_Comm, MPI_Request*))                                       \
  F(Iallgatherv,                                                                                           \
    (const void*, int, MPI_Datatype, void*, const int*, const int*, MPI_Datatype, MPI_Comm, MPI_Request*)) \
  F(Ialltoall, (const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm, MPI_Request*))         \
  F(Iallreduce, (const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request*))                   \
  F(Test, (MPI_Request*, int*, MPI_Status*))

// H(name, the symbol whose address it is in Open MPI, its value in MPICH)
#define MPI_HANDLES(H)                           \
  H(COMM_WORLD, ompi_mpi_comm_world, 0x44000000) \
  H(BYTE, ompi_mpi_byte, 0x4c00010d)             \
  H(FLOAT, ompi_mpi_float, 0x4c00040a)           \
  H(SUM, ompi_mpi_op_sum, 0x58000003)            \
  H(ERRORS_RETURN, ompi_mpi_errors_return, 0x54000001)

// P(name, its value in Open MPI, its value in MPICH), for the pointers that point nowhere.
#define MPI_MARKERS(P) \
  P(IN_PLACE, 1, -1)   \
  P(STATUS_IGNORE, 0, 1)

enum {
  ABI_THREAD_FUNNELED = 1,
  ABI_MAX_TEXT = 8192,  // holds a version or an error's text
};
